[
  inputs: ["{mix,.formatter}.exs", "{c_src,examples,lib,runtime,test}/**/*.{ex,exs}"],
  locals_without_parens: [defn: 2, defnp: 2, while: 3, while: 4]
]
