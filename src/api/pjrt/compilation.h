// A compiled program as the host sees it: with the types that its source declared, before they were lowered.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "api/pjrt/client.h"
#include "api/pjrt/options.h"

namespace canter::pjrt {

// A parameter or a result. Tuples are flattened, and a token is i1[0].
struct Port {
  std::shared_ptr<const TensorSpec> spec;
  int memory = 0;             // Its place in kMemoryKinds.
  std::string_view sharding;  // An OpSharding, if there are several partitions. The spec is one device's.
};

struct Signature {
  std::vector<Port> parameters;
  std::vector<Port> results;
  std::string_view source;  // The module as the host sent it.
  Placement placement;
};

class Compilation {
 public:
  // From MLIR text or bytecode and a CompileOptionsProto. It uses the disk cache. An internal error saves the source
  // and names the file.
  static std::shared_ptr<const Compilation> from_source(std::string_view source, std::string_view options,
                                                        const Client& client);
  // From the bytes of serialize(program()), made by this build for this device.
  static std::shared_ptr<const Compilation> from_bytes(std::string_view bytes, const Client& client);

  // Loads it on each of the client's devices that it is assigned to.
  Compilation(Program program, const Client& client);

  // Throws if it was not loaded on the device.
  const runtime::Executable& executable_on(Device& device) const;
  const Program& program() const { return executables_[0]->program(); }
  const Signature& signature() const { return signature_; }
  const std::string& fingerprint() const { return fingerprint_; }
  // Whether its devices ever wait for one another.
  bool communicates() const { return communicates_; }

 private:
  std::vector<std::unique_ptr<runtime::Executable>> executables_;
  Signature signature_;  // Read from the program's annex, which it points into.
  std::string fingerprint_;
  bool communicates_;
};

}  // namespace canter::pjrt
