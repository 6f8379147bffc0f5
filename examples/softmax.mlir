// The softmax of each row. Try: canter run examples/softmax.mlir --input 2x4xf32=random
func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %peaks = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [1]
      : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
  %peak = stablehlo.broadcast_in_dim %peaks, dims = [0] : (tensor<2xf32>) -> tensor<2x4xf32>
  %shifted = stablehlo.subtract %x, %peak : tensor<2x4xf32>
  %weights = stablehlo.exponential %shifted : tensor<2x4xf32>
  %sums = stablehlo.reduce(%weights init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
  %sum = stablehlo.broadcast_in_dim %sums, dims = [0] : (tensor<2xf32>) -> tensor<2x4xf32>
  %result = stablehlo.divide %weights, %sum : tensor<2x4xf32>
  return %result : tensor<2x4xf32>
}
