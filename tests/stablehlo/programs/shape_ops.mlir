// Sizes that are worked out in other dialects. This is how torch-mlir flattens, and slices from the end.
func.func private @last_columns(%x: tensor<?x?x2xi32>) -> tensor<?x?xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2_i64 = arith.constant 2 : i64
  %c-3_i64 = arith.constant -3 : i64
  %rows = tensor.dim %x, %c0 : tensor<?x?x2xi32>
  %dim = tensor.dim %x, %c1 : tensor<?x?x2xi32>
  %0 = arith.index_cast %dim : index to i64
  %1 = arith.muli %0, %c2_i64 overflow<nsw> : i64
  %columns = arith.index_cast %1 : i64 to index
  %shape = tensor.from_elements %rows, %columns : tensor<2xindex>
  %flat = stablehlo.dynamic_reshape %x, %shape : (tensor<?x?x2xi32>, tensor<2xindex>) -> tensor<?x?xi32>
  %c0_i64 = arith.constant 0 : i64
  %2 = arith.addi %1, %c-3_i64 : i64
  %3 = arith.cmpi sge, %c-3_i64, %c0_i64 : i64
  %4 = arith.select %3, %c-3_i64, %2 : i64
  %5 = arith.maxsi %4, %c0_i64 : i64
  %6 = arith.index_cast %5 : i64 to index
  %start = tensor.from_elements %c0, %6 : tensor<2xindex>
  %strides = arith.constant dense<1> : tensor<2xindex>
  %7 = stablehlo.real_dynamic_slice %flat, %start, %shape, %strides : (tensor<?x?xi32>, tensor<2xindex>, tensor<2xindex>, tensor<2xindex>) -> tensor<?x?xi32>
  return %7 : tensor<?x?xi32>
}

func.func @main() {
  %x = stablehlo.constant dense<[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]> : tensor<2x2x2xi32>
  %0 = tensor.cast %x : tensor<2x2x2xi32> to tensor<?x?x2xi32>
  %1 = call @last_columns(%0) : (tensor<?x?x2xi32>) -> tensor<?x?xi32>
  %2 = tensor.cast %1 : tensor<?x?xi32> to tensor<2x3xi32>
  check.expect_eq_const %2, dense<[[2, 3, 4], [6, 7, 8]]> : tensor<2x3xi32>
  return
}

// -----

func.func @broadcast_under_a_constraint() {
  %column = stablehlo.constant dense<[[10.0], [20.0]]> : tensor<2x1xf32>
  %row = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %a = tensor.cast %column : tensor<2x1xf32> to tensor<?x?xf32>
  %0 = shape.shape_of %a : tensor<?x?xf32> -> tensor<?xindex>
  %1 = shape.const_shape [3] : tensor<1xindex>
  %2 = shape.cstr_broadcastable %0, %1 : tensor<?xindex>, tensor<1xindex>
  %3:2 = shape.assuming %2 -> (tensor<?x?xf32>, tensor<1xindex>) {
    %both = shape.broadcast %0, %1 : tensor<?xindex>, tensor<1xindex> -> tensor<2xindex>
    %x = stablehlo.dynamic_broadcast_in_dim %a, %both, dims = [0, 1] : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %y = stablehlo.dynamic_broadcast_in_dim %row, %both, dims = [1] : (tensor<3xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %sum = stablehlo.add %x, %y : tensor<?x?xf32>
    %count = shape.num_elements %both : tensor<2xindex> -> index
    %flat = tensor.from_elements %count : tensor<1xindex>
    shape.assuming_yield %sum, %flat : tensor<?x?xf32>, tensor<1xindex>
  }
  %4 = stablehlo.dynamic_reshape %3#0, %3#1 : (tensor<?x?xf32>, tensor<1xindex>) -> tensor<?xf32>
  %5 = tensor.cast %4 : tensor<?xf32> to tensor<6xf32>
  check.expect_eq_const %5, dense<[11.0, 12.0, 13.0, 21.0, 22.0, 23.0]> : tensor<6xf32>
  return
}

// -----

func.func @signs_are_in_the_names() {
  %pair = stablehlo.constant dense<[-7, 2]> : tensor<2xi32>
  %c0 = arith.constant 0 : index
  %c1 = "arith.constant"() <{value = 1 : index}> : () -> index
  %a = tensor.extract %pair[%c0] : tensor<2xi32>
  %b = "tensor.extract"(%pair, %c1) : (tensor<2xi32>, index) -> i32
  %0 = arith.divsi %a, %b : i32
  %1 = arith.floordivsi %a, %b : i32
  %2 = arith.ceildivsi %a, %b : i32
  %3 = arith.ceildivsi %b, %a : i32
  %4 = arith.divui %a, %b : i32
  %5 = arith.minui %a, %b : i32
  %below = "arith.cmpi"(%a, %b) <{predicate = 2 : i64}> : (i32, i32) -> i1
  %6 = arith.extsi %below : i1 to i32
  %above = arith.cmpi ugt, %a, %b : i32
  %7 = arith.extui %above : i1 to i32
  %odd = arith.trunci %b : i32 to i1
  %8 = arith.extui %odd : i1 to i32
  %half = arith.constant 5.000000e-01 : f64
  %wide = arith.sitofp %a : i32 to f64
  %product = arith.mulf %wide, %half : f64
  %9 = arith.fptosi %product : f64 to i32
  %all = tensor.from_elements %0, %1, %2, %3, %4, %5, %6, %7, %8, %9 : tensor<2x5xi32>
  check.expect_eq_const %all, dense<[[-3, -4, -3, 0, 2147483644], [2, -1, 1, 0, -3]]> : tensor<2x5xi32>
  return
}

// -----

"func.func"() <{function_type = (tensor<f32>) -> (), sym_name = "only_declared", sym_visibility = "private"}> ({
}) : () -> ()

func.func @one_bounded_size() {
  %x = stablehlo.constant dense<[[1, 2], [3, 4], [5, 6], [7, 8]]> : tensor<4x2xi32>
  %0 = tensor.cast %x : tensor<4x2xi32> to tensor<?x2xi32, #stablehlo.bounds<5, ?>>
  %1 = stablehlo.reshape %0 : (tensor<?x2xi32, #stablehlo.bounds<5, ?>>) -> tensor<2x?xi32, #stablehlo.bounds<?, 5>>
  %2 = stablehlo.broadcast_in_dim %1, dims = [2, 1] : (tensor<2x?xi32, #stablehlo.bounds<?, 5>>) -> tensor<1x?x2xi32, #stablehlo.bounds<?, 5, ?>>
  %3 = tensor.cast %2 : tensor<1x?x2xi32, #stablehlo.bounds<?, 5, ?>> to tensor<1x4x2xi32>
  check.expect_eq_const %3, dense<[[[1, 5], [2, 6], [3, 7], [4, 8]]]> : tensor<1x4x2xi32>
  return
}
