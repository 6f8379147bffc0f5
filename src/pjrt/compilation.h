// A compiled program as the host sees it: with the types that its source declared, before they were lowered.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executable.h"

namespace canter::pjrt {

// A parameter or a result. Tuples are flattened, and a token is i1[0].
struct Port {
  std::shared_ptr<const TensorSpec> spec;
  int memory = 0;  // Its place in kMemoryKinds.
};

struct Signature {
  std::vector<Port> parameters;
  std::vector<Port> results;
  std::string_view source;             // The module as the host sent it.
  std::string_view device_assignment;  // A DeviceAssignmentProto.
};

class Compilation {
 public:
  // From MLIR text or bytecode and a CompileOptionsProto. It uses the disk cache. An internal error saves the source
  // and names the file.
  static std::shared_ptr<const Compilation> from_source(std::string_view source, std::string_view options);
  // From the bytes of serialize(executable().program()), made by this build for this CPU.
  static std::shared_ptr<const Compilation> from_bytes(std::string_view bytes);

  explicit Compilation(Program program);

  const Executable& executable() const { return executable_; }
  const Program& program() const { return executable_.program(); }
  const Signature& signature() const { return signature_; }
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  Executable executable_;
  Signature signature_;  // Read from the program's annex, which it points into.
  std::string fingerprint_;
};

}  // namespace canter::pjrt
