// A program's code and steps as they are stored, in .canter files, the disk cache and serialised executables.
// Users keep such files, so no field or number here ever changes its meaning. The structs of program.h may change
// freely, as long as the two conversions follow.
#pragma once

#include "abi/messages.h"
#include "abi/program.h"

namespace canter::schema {

// The last four are for CPUs only.
enum class Space : uint8_t {
  Argument = 0,
  Result = 1,
  Arena = 2,
  Constant = 3,
  Code = 4,
  Import = 5,
  Interrupt = 6,
  Prepared = 7
};

struct Address {
  Space space = Space::Arena;
  uint32_t index = 0;
  uint64_t offset = 0;
};

struct MachineCode {
  std::string name;
  Bytes image;
  uint32_t entry = 0;
  uint32_t alignment = 64;
};

struct Step;

struct Body {
  std::vector<Step> steps;
};

// docs/format.md says which fields each kind uses, and for what.
struct Step {
  enum class Kind : uint8_t { Kernel = 0, Copy = 1, Routine = 2, While = 3, Case = 4, Repeat = 5 };

  Kind kind = Kind::Kernel;
  std::vector<Address> addresses;
  std::vector<Body> bodies;
  uint32_t code = 0;
  int64_t tasks = 1;
  int64_t grain = 1;
  std::string config;
  uint32_t inputs = 0;
  std::vector<TensorSpec> specs;
  std::string name;
  std::string source;
  int64_t flops = 0;
  int64_t bytes = 0;
  int64_t operations = 0;
  bool joins_wave = false;
};

struct Preparation {
  Step step;
  uint64_t bytes = 0;
};

// A program without its signature and constants, which each container keeps in its own way.
struct Code {
  std::vector<MachineCode> pieces;
  std::vector<std::string> imports;
  std::vector<Step> steps;
  uint64_t arena_bytes = 0;
  uint64_t scratch_bytes = 0;
  std::string target;
  std::vector<uint64_t> arena_cuts;
  std::vector<Preparation> preparations;
};

// clang-format off
void fields(auto& io, Is<Address> auto& x) { io(1, x.space); io(2, x.index); io(3, x.offset); }
void fields(auto& io, Is<MachineCode> auto& x) { io(1, x.name); io(2, x.image); io(3, x.entry); io(4, x.alignment); }
void fields(auto& io, Is<Body> auto& x) { io(1, x.steps); }
void fields(auto& io, Is<Step> auto& x) {
  io(1, x.kind); io(2, x.addresses); io(3, x.bodies); io(4, x.code); io(5, x.tasks); io(6, x.grain); io(7, x.config);
  io(8, x.inputs); io(9, x.specs); io(10, x.name); io(11, x.source); io(12, x.flops); io(13, x.bytes);
  io(14, x.operations); io(15, x.joins_wave);
}
void fields(auto& io, Is<Preparation> auto& x) { io(1, x.step); io(2, x.bytes); }
// Field 2 is for the container's constants.
void fields(auto& io, Is<Code> auto& x) {
  io(1, x.pieces); io(3, x.imports); io(4, x.steps); io(5, x.arena_bytes); io(6, x.scratch_bytes); io(7, x.target);
  io(8, x.arena_cuts); io(9, x.preparations);
}
// clang-format on

// Whether the step has what its kind needs. Its bodies and its addresses' ranges are not looked at.
bool is_well_formed(const Step& step, const Code& code);

Code from_program(const Program& program);
// Throws at a step that is not well formed, and at cuts that are not in the arena.
Program to_program(Code code);

}  // namespace canter::schema

namespace canter {

// clang-format off
void fields(auto& io, Is<TensorSpec> auto& x) { io(1, x.dtype); io(2, x.shape); }
// clang-format on

}  // namespace canter
