// Empty tensors, changes of width, normalisation, and one device's collectives.
func.func @empty_operands() {
  %none = stablehlo.constant dense<> : tensor<2x0xf32>
  %seven = stablehlo.constant dense<7.0> : tensor<f32>
  %0 = stablehlo.reduce(%none init: %seven) applies stablehlo.maximum across dimensions = [1] : (tensor<2x0xf32>, tensor<f32>) -> tensor<2xf32>
  check.expect_eq_const %0, dense<7.0> : tensor<2xf32>
  %1 = stablehlo.dot_general %none, %none, contracting_dims = [1] x [1] : (tensor<2x0xf32>, tensor<2x0xf32>) -> tensor<2x2xf32>
  %2 = stablehlo.pad %none, %seven, low = [0, 1], high = [0, 0], interior = [0, 3] : (tensor<2x0xf32>, tensor<f32>) -> tensor<2x1xf32>
  %3 = stablehlo.concatenate %1, %none, %2, dim = 1 : (tensor<2x2xf32>, tensor<2x0xf32>, tensor<2x1xf32>) -> tensor<2x3xf32>
  check.expect_eq_const %3, dense<[[0.0, 0.0, 7.0], [0.0, 0.0, 7.0]]> : tensor<2x3xf32>
  return
}

// -----

func.func @empty_index_vectors() {
  %indices = stablehlo.constant dense<> : tensor<2x0xi32>
  %x = stablehlo.constant dense<[4, 5, 6]> : tensor<3xi32>
  %0 = "stablehlo.gather"(%x, %indices) {dimension_numbers = #stablehlo.gather<offset_dims = [1], index_vector_dim = 1>, slice_sizes = array<i64: 2>} : (tensor<3xi32>, tensor<2x0xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %0, dense<[[4, 5], [4, 5]]> : tensor<2x2xi32>
  %scalar = stablehlo.constant dense<1> : tensor<i32>
  %updates = stablehlo.constant dense<[10, 100]> : tensor<2xi32>
  %1 = "stablehlo.scatter"(%scalar, %indices, %updates) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<index_vector_dim = 1>} : (tensor<i32>, tensor<2x0xi32>, tensor<2xi32>) -> tensor<i32>
  check.expect_eq_const %1, dense<111> : tensor<i32>
  return
}

// -----

func.func @bitcasts_that_change_the_width() {
  %x = stablehlo.constant dense<1.0> : tensor<f32>
  %bytes = stablehlo.bitcast_convert %x : (tensor<f32>) -> tensor<4xi8>
  check.expect_eq_const %bytes, dense<[0, 0, -128, 63]> : tensor<4xi8>
  %nibbles = stablehlo.constant dense<[[1, -1], [-8, 7]]> : tensor<2x2xi4>
  %0 = stablehlo.bitcast_convert %nibbles : (tensor<2x2xi4>) -> tensor<2xui8>
  check.expect_eq_const %0, dense<[0xF1, 0x78]> : tensor<2xui8>
  %pair = stablehlo.constant dense<[(1.0, 2.0), (3.0, 4.0)]> : tensor<2xcomplex<f32>>
  %wide = stablehlo.bitcast_convert %pair : (tensor<2xcomplex<f32>>) -> tensor<complex<f64>>
  check.expect_eq_const %wide, dense<(0x400000003F800000, 0x4080000040400000)> : tensor<complex<f64>>
  %back = stablehlo.bitcast_convert %wide : (tensor<complex<f64>>) -> tensor<2xcomplex<f32>>
  check.expect_eq %back, %pair : tensor<2xcomplex<f32>>
  return
}

// -----

func.func @batch_norm() {
  %x = stablehlo.constant dense<[[1.0, 10.0], [3.0, 30.0], [3.0, 10.0], [1.0, 30.0]]> : tensor<4x2xf32>
  %scale = stablehlo.constant dense<[2.0, 1.0]> : tensor<2xf32>
  %offset = stablehlo.constant dense<[0.0, 5.0]> : tensor<2xf32>
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 0.0 : f32, feature_index = 1 : i64} : (tensor<4x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<4x2xf32>, tensor<2xf32>, tensor<2xf32>)
  check.expect_eq_const %y, dense<[[-2.0, 4.0], [2.0, 6.0], [2.0, 4.0], [-2.0, 6.0]]> : tensor<4x2xf32>
  check.expect_eq_const %variance, dense<[1.0, 100.0]> : tensor<2xf32>
  %again = "stablehlo.batch_norm_inference"(%x, %scale, %offset, %mean, %variance) {epsilon = 0.0 : f32, feature_index = 1 : i64} : (tensor<4x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<4x2xf32>
  check.expect_eq %again, %y : tensor<4x2xf32>
  %g = stablehlo.constant dense<[[4.0, 0.0], [0.0, 4.0], [0.0, 0.0], [0.0, 0.0]]> : tensor<4x2xf32>
  %d:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %g) {epsilon = 0.0 : f32, feature_index = 1 : i64} : (tensor<4x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<4x2xf32>) -> (tensor<4x2xf32>, tensor<2xf32>, tensor<2xf32>)
  check.expect_almost_eq_const %d#0, dense<[[4.0, 0.0], [0.0, 0.2], [0.0, 0.0], [-4.0, -0.2]]> : tensor<4x2xf32>
  check.expect_eq_const %d#1, dense<[-4.0, 4.0]> : tensor<2xf32>
  check.expect_eq_const %d#2, dense<4.0> : tensor<2xf32>
  return
}

// -----

module {
  sdy.mesh @mesh = <["x"=1]>
  func.func @main() {
    %x = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
    %0 = sdy.sharding_constraint %x <@mesh, [{"x"}]> : tensor<2xi32>
    %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{}]>] manual_axes={"x"} (%shard: tensor<2xi32>) {
      %sum = "stablehlo.all_reduce"(%shard) <{replica_groups = dense<0> : tensor<1x1xi64>}> ({
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %s = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %s : tensor<i32>
      }) : (tensor<2xi32>) -> tensor<2xi32>
      %unsent = "stablehlo.collective_permute"(%shard) <{source_target_pairs = dense<> : tensor<0x2xi64>}> : (tensor<2xi32>) -> tensor<2xi32>
      %difference = stablehlo.subtract %unsent, %sum : tensor<2xi32>
      sdy.return %difference : tensor<2xi32>
    } : (tensor<2xi32>) -> tensor<2xi32>
    check.expect_eq_const %1, dense<[-1, -2]> : tensor<2xi32>
    return
  }
}

// -----

func.func @ragged_contraction() {
  %lhs = stablehlo.constant dense<[[1, 2, 3]]> : tensor<1x3xi32>
  %rhs = stablehlo.constant dense<[[1], [10], [100]]> : tensor<3x1xi32>
  %sizes = stablehlo.constant dense<[2, 1]> : tensor<2xi32>
  %0 = "chlo.ragged_dot"(%lhs, %rhs, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]>} : (tensor<1x3xi32>, tensor<3x1xi32>, tensor<2xi32>) -> tensor<2x1x1xi32>
  check.expect_eq_const %0, dense<[[[21]], [[300]]]> : tensor<2x1x1xi32>
  return
}

// -----

func.func @buffers() {
  %x = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %buffer = stablehlo.custom_call @Pin(%x) : (tensor<2xi32>) -> memref<2xi32>
  %y = stablehlo.custom_call @Unpin(%buffer) : (memref<2xi32>) -> tensor<2xi32>
  %0 = stablehlo.add %x, %y : tensor<2xi32>
  check.expect_eq_const %0, dense<[2, 4]> : tensor<2xi32>
  return
}

// -----

func.func @the_largest_complex_numbers() {
  %z = stablehlo.constant dense<[(1.0, 9.0), (2.0, -1.0), (0.0, 0.0), (2.0, 3.0)]> : tensor<4xcomplex<f64>>
  %0:2 = chlo.top_k(%z, k = 3) : tensor<4xcomplex<f64>> -> (tensor<3xcomplex<f64>>, tensor<3xi32>)
  check.expect_eq_const %0#0, dense<[(2.0, 3.0), (2.0, -1.0), (1.0, 9.0)]> : tensor<3xcomplex<f64>>
  check.expect_eq_const %0#1, dense<[3, 1, 0]> : tensor<3xi32>
  return
}

// -----

func.func @accumulation_in_f64() {
  %terms = stablehlo.constant dense<[1073741824.0, 1.0, 1.0, -1073741824.0]> : tensor<4xf32>
  %ones = stablehlo.constant dense<1.0> : tensor<4xf32>
  %x:2 = stablehlo.optimization_barrier %terms, %ones : tensor<4xf32>, tensor<4xf32>
  %0 = stablehlo.dot_general %x#0, %x#1, contracting_dims = [0] x [0], algorithm = <lhs_precision_type = f64, rhs_precision_type = f64, accumulation_type = f64, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false> : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  check.expect_eq_const %0, dense<2.0> : tensor<f32>
  return
}
