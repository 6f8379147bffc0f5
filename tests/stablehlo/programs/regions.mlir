// Regions that hold more than a formula, and values that pass through them.
func.func @reduce_with_a_loop() {
  %x = stablehlo.constant dense<[[12, 18, 30], [35, 14, 21]]> : tensor<2x3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.reduce(%x init: %zero) across dimensions = [1] : (tensor<2x3xi32>, tensor<i32>) -> tensor<2xi32>
   reducer(%a: tensor<i32>, %b: tensor<i32>) {
    %gcd:2 = stablehlo.while(%p = %a, %q = %b) : tensor<i32>, tensor<i32>
     cond {
      %more = stablehlo.compare NE, %q, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %r = stablehlo.remainder %p, %q : tensor<i32>
      stablehlo.return %q, %r : tensor<i32>, tensor<i32>
    }
    stablehlo.return %gcd#0 : tensor<i32>
  }
  check.expect_eq_const %0, dense<[6, 7]> : tensor<2xi32>
  return
}

// -----

func.func @window_with_a_branch() {
  %x = stablehlo.constant dense<[1, 5, 2, 0]> : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %max = "stablehlo.if"(%less) ({ stablehlo.return %b : tensor<i32> }, { stablehlo.return %a : tensor<i32> }) : (tensor<i1>) -> tensor<i32>
    stablehlo.return %max : tensor<i32>
  }) {window_dimensions = array<i64: 2>} : (tensor<4xi32>, tensor<i32>) -> tensor<3xi32>
  check.expect_eq_const %0, dense<[5, 5, 2]> : tensor<3xi32>
  return
}

// -----

func.func @map_with_a_branch() {
  %x = stablehlo.constant dense<[[0, 1], [7, -1]]> : tensor<2x2xi32>
  %0 = "stablehlo.map"(%x) ({
  ^bb0(%a: tensor<i32>):
    %y = "stablehlo.case"(%a) ({
      %c = stablehlo.constant dense<100> : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }, {
      %n = stablehlo.negate %a : tensor<i32>
      stablehlo.return %n : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    stablehlo.return %y : tensor<i32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %0, dense<[[100, -1], [-7, 1]]> : tensor<2x2xi32>
  return
}

// -----

!state = tuple<tensor<i32>, tuple<tensor<complex<f32>>, !stablehlo.token>>
!inner = tuple<tensor<complex<f32>>, !stablehlo.token>
func.func @loop_over_a_nested_tuple() {
  %three = stablehlo.constant dense<3> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %i = stablehlo.constant dense<(0.0, 2.0)> : tensor<complex<f32>>
  %token = stablehlo.after_all : !stablehlo.token
  %pair = stablehlo.tuple %i, %token : !inner
  %start = stablehlo.tuple %one, %pair : !state
  %end = stablehlo.while(%s = %start) : !state
   cond {
    %n = stablehlo.get_tuple_element %s[0] : (!state) -> tensor<i32>
    %more = stablehlo.compare LT, %n, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %n = stablehlo.get_tuple_element %s[0] : (!state) -> tensor<i32>
    %rest = stablehlo.get_tuple_element %s[1] : (!state) -> !inner
    %z = stablehlo.get_tuple_element %rest[0] : (!inner) -> tensor<complex<f32>>
    %product = stablehlo.multiply %z, %i : tensor<complex<f32>>
    %next = stablehlo.add %n, %one : tensor<i32>
    %0 = stablehlo.tuple %product, %token : !inner
    %1 = stablehlo.tuple %next, %0 : !state
    stablehlo.return %1 : !state
  }
  %rest = stablehlo.get_tuple_element %end[1] : (!state) -> !inner
  %z = stablehlo.get_tuple_element %rest[0] : (!inner) -> tensor<complex<f32>>
  check.expect_eq_const %z, dense<(0.0, -8.0)> : tensor<complex<f32>>
  return
}

// -----

func.func @sum_in_a_wider_type() {
  %x = stablehlo.constant dense<100> : tensor<5xi8>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<5xi8>, tensor<i32>) -> tensor<i32>
  check.expect_eq_const %0, dense<500> : tensor<i32>
  return
}

// -----

func.func @select_and_scatter_of_complex_numbers() {
  %x = stablehlo.constant dense<[(1.0, 0.0), (1.0, 2.0), (0.0, 9.0), (-1.0, 0.0)]> : tensor<4xcomplex<f32>>
  %source = stablehlo.constant dense<[(1.0, 2.0), (10.0, 20.0), (5.0, 6.0)]> : tensor<3xcomplex<f32>>
  %zero = stablehlo.constant dense<(0.0, 0.0)> : tensor<complex<f32>>
  %0 = "stablehlo.select_and_scatter"(%x, %source, %zero) ({
  ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
    %first = stablehlo.compare GE, %a, %b : (tensor<complex<f32>>, tensor<complex<f32>>) -> tensor<i1>
    stablehlo.return %first : tensor<i1>
  }, {
  ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
    %sum = stablehlo.add %a, %b : tensor<complex<f32>>
    stablehlo.return %sum : tensor<complex<f32>>
  }) {window_dimensions = array<i64: 2>} : (tensor<4xcomplex<f32>>, tensor<3xcomplex<f32>>, tensor<complex<f32>>) -> tensor<4xcomplex<f32>>
  check.expect_eq_const %0, dense<[(0.0, 0.0), (11.0, 22.0), (5.0, 6.0), (0.0, 0.0)]> : tensor<4xcomplex<f32>>
  return
}

// -----

func.func @scatter_with_a_loop() {
  %x = stablehlo.constant dense<[[12, 35], [9, 8]]> : tensor<2x2xi32>
  %rows = stablehlo.constant dense<[0, 5, 0]> : tensor<3xi32>
  %updates = stablehlo.constant dense<[[18, 14], [1, 1], [4, 21]]> : tensor<3x2xi32>
  %0 = "stablehlo.scatter"(%x, %rows, %updates) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %gcd:2 = stablehlo.while(%p = %a, %q = %b) : tensor<i32>, tensor<i32>
     cond {
      %more = stablehlo.convert %q : (tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %r = stablehlo.remainder %p, %q : tensor<i32>
      stablehlo.return %q, %r : tensor<i32>, tensor<i32>
    }
    stablehlo.return %gcd#0 : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<2x2xi32>, tensor<3xi32>, tensor<3x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %0, dense<[[2, 7], [9, 8]]> : tensor<2x2xi32>
  return
}

// -----

func.func @window_with_a_loop() {
  %x = stablehlo.constant dense<[12, 18, 27, 6]> : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %gcd:2 = stablehlo.while(%p = %a, %q = %b) : tensor<i32>, tensor<i32>
     cond {
      %more = stablehlo.convert %q : (tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %r = stablehlo.remainder %p, %q : tensor<i32>
      stablehlo.return %q, %r : tensor<i32>, tensor<i32>
    }
    stablehlo.return %gcd#0 : tensor<i32>
  }) {window_dimensions = array<i64: 2>, padding = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  check.expect_eq_const %0, dense<[6, 9, 3, 6]> : tensor<4xi32>
  return
}
