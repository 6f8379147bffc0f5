// Ops that older exporters emit, under their old names too.
func.func @dot_and_broadcast() {
  %m = mhlo.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %v = mhlo.constant dense<[10, 1]> : tensor<2xi32>
  %0 = "mhlo.dot"(%m, %v) : (tensor<2x2xi32>, tensor<2xi32>) -> tensor<2xi32>
  %1 = "mhlo.broadcast"(%0) {broadcast_sizes = dense<2> : tensor<1xi64>} : (tensor<2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %1, dense<[[12, 34], [12, 34]]> : tensor<2x2xi32>
  return
}

// -----

func.func @einsum() {
  %a = stablehlo.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %b = stablehlo.constant dense<[[1, 10, 100], [0, 1, 0]]> : tensor<2x3xi32>
  %0 = stablehlo.einsum %a, %b, config = "ij,jk->ki" : (tensor<2x2xi32>, tensor<2x3xi32>) -> tensor<3x2xi32>
  check.expect_eq_const %0, dense<[[1, 3], [12, 34], [100, 300]]> : tensor<3x2xi32>
  %1 = stablehlo.einsum %a, %b, config = "...j,...k->..." : (tensor<2x2xi32>, tensor<2x3xi32>) -> tensor<2xi32>
  check.expect_eq_const %1, dense<[333, 7]> : tensor<2xi32>
  %2 = stablehlo.unary_einsum %a, config = "ii->i" : (tensor<2x2xi32>) -> tensor<2xi32>
  check.expect_eq_const %2, dense<[1, 4]> : tensor<2xi32>
  return
}

// -----

func.func @torch_index_select() {
  %x = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %i = stablehlo.constant dense<[[2, 0], [1, 1]]> : tensor<2x2xi32>
  %0 = "stablehlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 1} : (tensor<2x3xi32>, tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %0, dense<[[3, 1], [5, 5]]> : tensor<2x2xi32>
  %1 = "stablehlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 0} : (tensor<2x3xi32>, tensor<2x2xi32>) -> tensor<2x2x2xi32>
  check.expect_eq_const %1, dense<[[[3, 1], [2, 2]], [[6, 4], [5, 5]]]> : tensor<2x2x2xi32>
  return
}

// -----

func.func @implicit_broadcasts() {
  %x = chlo.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %y = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %0 = chlo.broadcast_multiply %x, %y : (tensor<2x1xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %three = "chlo.constant_like"(%y) {value = 3.0 : f32} : (tensor<3xf32>) -> tensor<3xf32>
  %1 = chlo.broadcast_compare %0, %three {comparison_direction = #chlo<comparison_direction GE>} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xi1>
  check.expect_eq_const %1, dense<[[false, false, true], [false, true, true]]> : tensor<2x3xi1>
  return
}

// -----

func.func @resources() {
  %0 = stablehlo.constant dense_resource<weights> : tensor<2xf32>
  %1 = stablehlo.negate %0 : tensor<2xf32>
  check.expect_eq_const %1, dense<[-1.0, 2.0]> : tensor<2xf32>
  return
}
{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F000000C0"
    }
  }
#-}

// -----

func.func @older_spellings_in_mhlo() {
  %x = mhlo.constant dense<[0.0, 1.0, 2.0]> : tensor<3xf32>
  %one = mhlo.constant dense<1> : tensor<i32>
  %0 = "mhlo.dynamic-slice"(%x, %one) {slice_sizes = dense<1> : tensor<1xi64>} : (tensor<3xf32>, tensor<i32>) -> tensor<1xf32>
  %1 = mhlo.acos %0 : tensor<1xf32>
  %2 = "mhlo.dynamic-update-slice"(%x, %1, %one) : (tensor<3xf32>, tensor<1xf32>, tensor<i32>) -> tensor<3xf32>
  %3 = "mhlo.compare"(%2, %x) {comparison_direction = #mhlo<"comparison_direction LT">} : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
  check.expect_eq_const %3, dense<[false, true, false]> : tensor<3xi1>
  %two = mhlo.constant dense<2> : tensor<i32>
  %shape = mhlo.constant dense<[2]> : tensor<1xi64>
  %4 = "mhlo.rng"(%one, %two, %shape) {rng_distribution = #mhlo.rng_distribution<UNIFORM>} : (tensor<i32>, tensor<i32>, tensor<1xi64>) -> tensor<2xi32>
  check.expect_eq_const %4, dense<1> : tensor<2xi32>
  return
}
