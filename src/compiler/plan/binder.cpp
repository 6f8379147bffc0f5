#include "compiler/plan/binder.h"

#include <cstring>

namespace canter {
namespace {

std::shared_ptr<const Bytes> bytes_of(const Literal& literal) {
  const auto size = static_cast<size_t>(literal.type().bytes());
  if (literal.bytes().size() == size) return literal.storage();
  auto bytes = std::make_shared<Bytes>(size);
  for (size_t at = 0; at < size; at += literal.bytes().size()) {
    std::memcpy(bytes->data() + at, literal.bytes().data(), literal.bytes().size());
  }
  return bytes;
}

}  // namespace

Address Binder::address_of(const plan::Slot& slot) {
  const plan::Storage& storage = plan_.storages[slot.storage];
  const auto offset = static_cast<uint64_t>(slot.offset);
  switch (storage.kind) {
    case plan::Storage::Kind::Argument: return {Space::Argument, static_cast<uint32_t>(storage.index), offset};
    case plan::Storage::Kind::Result: return {Space::Result, static_cast<uint32_t>(storage.index), offset};
    case plan::Storage::Kind::Temporary: return {Space::Arena, 0, storage.offset + offset};
    case plan::Storage::Kind::Prepared: return {Space::Prepared, static_cast<uint32_t>(storage.index), offset};
    default: break;
  }
  const auto [entry, is_new] = constants_.try_emplace(slot.storage, program_.constants.size());
  if (is_new) program_.constants.push_back(bytes_of(storage.constant));
  return {Space::Constant, entry->second, offset};
}

std::vector<Address> Binder::addresses_of(const plan::Step& source) {
  std::vector<Address> addresses;
  for (const plan::Slot& slot : source.slots) addresses.push_back(address_of(slot));
  return addresses;
}

Step Binder::describe(const plan::Step& source) {
  if (source.node == nullptr) return {.name = "copy", .bytes = source.bytes};
  const Node& node = *source.node;
  const std::string_view name =
      node.op == Op::CustomCall ? node.attributes.text("call_target_name") : info(node.op).name;
  return {.name = std::string(name), .source = to_string(node.location)};
}

RoutineStep Binder::routine_of(const plan::Step& source) {
  const Node& node = *source.node;
  RoutineStep routine = {.name = node.attributes.text("call_target_name"),
                         .config = node.attributes.text("config"),
                         .buffers = addresses_of(source),
                         .inputs = static_cast<uint32_t>(node.operands.size())};
  // Integers of four bits are packed only at a function's edge.
  const auto as_stored = [](const Type& type) {
    const DType byte = is_signed(type.dtype) ? DType::I8 : DType::U8;
    return TensorSpec{is_packed(type.dtype) ? byte : type.dtype, type.shape};
  };
  for (const Value& operand : node.operands) routine.specs.push_back(as_stored(operand.type()));
  for (const Type& type : node.types) routine.specs.push_back(as_stored(type));
  return routine;
}

Step Binder::bind(const plan::Step& source, const Translate& translate) {
  using enum plan::Step::Kind;
  Step step = describe(source);
  std::vector<Steps> bodies;
  for (const std::vector<plan::Step>& body : source.bodies) bodies.push_back(translate(body));
  switch (source.kind) {
    case Copy: step.action = CopyStep{address_of(source.slots[0]), address_of(source.slots[1]), source.bytes}; break;
    case Routine: step.action = routine_of(source); break;
    case While: step.action = WhileStep{address_of(source.slots[0]), std::move(bodies[0]), std::move(bodies[1])}; break;
    case Case: step.action = CaseStep{address_of(source.slots[0]), source.bytes == 1 ? 1 : 4, std::move(bodies)}; break;
    case Kernel:
    case Chain: fail(ErrorKind::Internal, "only a back end can bind a kernel");
  }
  return step;
}

}  // namespace canter
