// Reading and writing safetensors files. A type that the format lacks is stored as a row of U8 with its buffer's bytes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "abi/program.h"
#include "runtime/model/blob.h"
#include "support/os/output_file.h"

namespace canter::bundle {

class Safetensors {
 public:
  explicit Safetensors(const std::string& path);
  Safetensors(std::string name, const Blob& contents);

  bool contains(const std::string& key) const { return tensors_.contains(key); }
  // Throws unless the file has this tensor, with this type and shape.
  Blob tensor(const std::string& key, const TensorSpec& spec) const;

 private:
  struct Stored {
    std::string dtype;
    Ints shape;
    Blob data;
  };

  void parse(const Blob& contents);

  std::string name_;
  std::map<std::string, Stored> tensors_;
};

struct NamedTensor {
  std::string name;
  TensorSpec spec;
  const std::byte* data;
};

// Writes the file whole or not at all.
void write_safetensors(const std::string& path, std::vector<NamedTensor> tensors);
// The same, into a file that the caller commits.
void write_safetensors(OutputFile& file, std::vector<NamedTensor> tensors);

}  // namespace canter::bundle
