// A shader's own memory: its private and shared arrays, its cooperative matrices, and the barriers that order them.
#pragma once

#include "compiler/emit/spirv/assembler.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

class Arrays {
 public:
  // An array with a `vector_width` is declared as vectors of words, whatever its elements' type.
  struct Place {
    int buffer = 0;
    Id vector = 0;
    Id component = 0;
  };

  // Declares them all.
  Arrays(Assembler& out, const Shader& shader);

  Id pointer(const Place& place);
  Id load(const Place& place);
  void store(const Place& place, Id element);
  Id load_vector(int buffer, Id index);
  void store_vector(int buffer, Id index, Id vector);

  void emit_barrier(BarrierKind kind);
  // `start` is where a matrix that is loaded or stored starts in shared memory.
  void emit_matrix_op(const Statement& statement, const Place& start);

  // Sets the shared memory and the matrices that the shader needs.
  void add_needs(GpuFeatures& needs) const;

 private:
  Id declare_matrix(const Buffer& matrix);
  Id component_type(Scalar type);
  Id element_type(const Buffer& array);
  Id vector_pointer(int buffer, Id index);
  // `operands`, and then those that let barriers order an access to the buffer.
  Words ordered(int buffer, Words operands) const;

  Assembler& out_;
  const Shader& shader_;
  Words variables_, types_;  // By buffer. The type is that of a vector, or of a whole matrix.
};

}  // namespace canter::gpu
