#include "runtime/model/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "runtime/device/memory.h"
#include "runtime/device/routine.h"
#include "support/error.h"

namespace canter::bundle {
namespace {

using Json = nlohmann::json;

// How a tensor is described in a file.
std::pair<std::string, Ints> stored_form(const TensorSpec& spec) {
  using enum DType;
  static constexpr std::pair<DType, std::string_view> kNames[] = {
      {Bool, "BOOL"}, {I8, "I8"},   {I16, "I16"}, {I32, "I32"},          {I64, "I64"},        {U8, "U8"},
      {U16, "U16"},   {U32, "U32"}, {U64, "U64"}, {F8E4M3FN, "F8_E4M3"}, {F8E5M2, "F8_E5M2"}, {F16, "F16"},
      {BF16, "BF16"}, {F32, "F32"}, {F64, "F64"}, {C64, "C64"}};
  for (const auto& [dtype, name] : kNames) {
    if (dtype == spec.dtype) return {std::string(name), spec.shape};
  }
  return {"U8", {static_cast<int64_t>(buffer_bytes(spec))}};
}

Blob map_named(const std::string& path) try { return map_file(path); } catch (const Error& error) {
  fail(error.kind(), "{}: {}", path, error.what());
}

}  // namespace

Safetensors::Safetensors(const std::string& path) : Safetensors(path, map_named(path)) {}

Safetensors::Safetensors(std::string name, const Blob& contents) : name_(std::move(name)) {
  try {
    parse(contents);
  } catch (const Error& error) {
    fail(error.kind(), "{}: it is cut short, or is not a safetensors file: {}", name_, error.what());
  } catch (const Json::exception& error) {
    fail(ErrorKind::Invalid, "{}: its safetensors header is damaged: {}", name_, error.what());
  }
}

void Safetensors::parse(const Blob& contents) {
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, contents.part(0, sizeof header_bytes).bytes.data(), sizeof header_bytes);
  const Json header = Json::parse(contents.part(sizeof header_bytes, header_bytes).text());
  const uint64_t start = sizeof header_bytes + header_bytes;
  const Blob data = contents.part(start, contents.bytes.size() - start);
  const auto whole = [](const Json& number) { return number.get_ref<const Json::number_unsigned_t&>(); };
  for (const auto& [key, fields] : header.get_ref<const Json::object_t&>()) {
    if (key == "__metadata__") continue;
    const uint64_t begin = whole(fields.at("data_offsets").at(0));
    Stored stored{fields.at("dtype"), {}, data.part(begin, whole(fields.at("data_offsets").at(1)) - begin)};
    for (const Json& size : fields.at("shape")) stored.shape.push_back(static_cast<int64_t>(whole(size)));
    tensors_.emplace(key, std::move(stored));
  }
}

Blob Safetensors::tensor(const std::string& key, const TensorSpec& spec) const {
  const auto found = tensors_.find(key);
  if (found == tensors_.end()) fail(ErrorKind::Invalid, "{}: it has no tensor '{}'", name_, key);
  const Stored& stored = found->second;
  const auto [dtype, shape] = stored_form(spec);
  if (stored.dtype != dtype || stored.shape != shape) {
    fail(ErrorKind::Invalid, "{}: '{}' must be {}[{}], but is {}[{}]", name_, key, dtype, fmt::join(shape, ", "),
         stored.dtype, fmt::join(stored.shape, ", "));
  }
  if (stored.data.bytes.size() != buffer_bytes(spec)) {
    fail(ErrorKind::Invalid, "{}: '{}' must have {} bytes, but has {}", name_, key, buffer_bytes(spec),
         stored.data.bytes.size());
  }
  return stored.data;
}

void write_safetensors(const std::string& path, std::vector<NamedTensor> tensors) {
  OutputFile file(path);
  write_safetensors(file, std::move(tensors));
  file.commit(OutputFile::Durability::Disk);
}

void write_safetensors(OutputFile& file, std::vector<NamedTensor> tensors) {
  // The format allows no gaps, so this order is what keeps each tensor aligned.
  std::ranges::sort(tensors, {}, [](const NamedTensor& it) {
    return std::pair(kAlignment / std::gcd(buffer_bytes(it.spec), kAlignment), std::string_view(it.name));
  });
  Json fields = Json::object();
  uint64_t offset = 0;
  for (const NamedTensor& tensor : tensors) {
    const auto [dtype, shape] = stored_form(tensor.spec);
    const uint64_t begin = std::exchange(offset, offset + buffer_bytes(tensor.spec));
    fields[tensor.name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {begin, offset}}};
  }
  std::string header = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  const uint64_t header_bytes = round_up(sizeof(uint64_t) + header.size(), kAlignment) - sizeof(uint64_t);
  header.resize(header_bytes, ' ');

  file.write({reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes});
  file.write(header);
  for (const NamedTensor& it : tensors) file.write({reinterpret_cast<const char*>(it.data), buffer_bytes(it.spec)});
}

}  // namespace canter::bundle
