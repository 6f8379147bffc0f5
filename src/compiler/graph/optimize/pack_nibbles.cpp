#include <algorithm>

#include "compiler/graph/legalize/signature.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

bool is_nibbles(const Type& type) { return is_packed(type.dtype) && type.size() > 0; }

std::vector<Type> byte_type(const Type& type) { return {Type(DType::U8, {(type.size() + 1) / 2})}; }

Values pack(Builder& builder, Value nibbles) {
  const int64_t size = nibbles.type().size();
  const Type bytes = byte_type(nibbles.type())[0];
  const Value flat = builder.convert(builder.bitcast(builder.reshape(nibbles, {size}), DType::U4), DType::U8);
  const Value even = builder.pad(flat, builder.splat({DType::U8, {}}, 0), {0}, {size % 2});
  const int64_t end = even.type().size();
  const Value high = builder.binary(Op::ShiftLeft, builder.slice(even, {1}, {end}, {2}), builder.splat(bytes, 4));
  return {builder.binary(Op::Or, builder.slice(even, {0}, {end}, {2}), high)};
}

Value unpack(Builder& builder, const Type& type, const Values& bytes) { return builder.op(Op::Unpack, bytes, type); }

}  // namespace

void pack_nibbles(Module& module) {
  Function& function = module.functions[0];
  auto any = [](const Values& values) { return std::ranges::any_of(values, is_nibbles, &Value::type); };
  if (!any(function.body.parameters) && !any(function.body.results)) return;
  split_signature(module, function, {is_nibbles, byte_type, pack, unpack});
  rewrite(module, [](Builder&, Node&) { return std::nullopt; });
}

}  // namespace canter
