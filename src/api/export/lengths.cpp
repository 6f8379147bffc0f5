#include "api/export/lengths.h"

#include "compiler/graph/pad/pad.h"

namespace canter::bundler {
namespace {

std::vector<std::string> texts_of(const Sizes& sizes) {
  std::vector<std::string> texts;
  for (const Size& size : sizes) texts.push_back(to_string(size));
  return texts;
}

bundle::Port port_for(const pad::Dims& dims, std::vector<std::string> sizes, DType dtype) {
  if (std::ranges::all_of(sizes, &std::string::empty)) return {};
  const Sizes factors = pad::merged(dims).factors;
  if (is_packed(dtype) && !factors.back().constant() && factors.back().content() % 2 != 0) {
    fail(ErrorKind::Unsupported, "a length of a 4-bit argument or result may vary only by whole bytes");
  }
  bundle::Port port = {.sizes = std::move(sizes), .factors = texts_of(factors)};
  for (const Size& factor : factors) port.extents.push_back(pad::extent_of(factor));
  return port;
}

}  // namespace

PaddedSignature pad_function(Module& module, const std::vector<std::vector<std::string>>& formulas,
                             const Symbols& symbols, const Bucket& bucket) {
  Symbols narrowed = symbols;
  for (size_t i = 0; i < symbols.size(); ++i) narrowed[i].range = bucket[i];
  const Region& body = module.functions[0].body;
  PaddedSignature padded = {{.symbols = symbols, .bucket = bucket}};
  std::vector<pad::Argument> parameters;
  for (const Value parameter : body.parameters) {
    const std::vector<std::string>& texts = formulas[parameters.size()];
    if (parameter.shape().empty() && !texts.empty()) {
      parameters.push_back({.value = Size::parse(texts[0], narrowed)});
      continue;
    }
    Sizes& sizes = parameters.emplace_back().shape;
    for (const std::string& text : texts) {
      sizes.push_back(text.empty() ? parameter.shape()[sizes.size()] : Size::parse(text, narrowed));
    }
    padded.parameters.push_back(port_for({sizes.begin(), sizes.end()}, texts, parameter.dtype()));
  }

  const std::vector<Type> declared = types_of(body.results);
  const pad::Signature signature = pad::pad_to_bounds(module, parameters);
  for (const pad::Dims& dims : signature.results) {
    const Type& type = declared[padded.results.size()];
    std::vector<std::string> sizes;
    for (const pad::Dim& dim : dims) {
      sizes.push_back(type.shape[sizes.size()] == kDynamic || !dim.is_static() ? to_string(dim.size()) : "");
    }
    padded.results.push_back(port_for(dims, sizes, type.dtype));
  }
  padded.lengths.table = texts_of(signature.table);
  for (const auto& [holds, message, values] : signature.requirements) {
    padded.lengths.requirements.push_back({to_string(holds), message, texts_of(values)});
  }
  return padded;
}

}  // namespace canter::bundler
