#include "compiler/graph/ir/einsum.h"

#include <cctype>

namespace canter {
namespace {

// The dimensions that "..." stands for get the labels -count to -1, so that they line up from the right.
Ints read_labels(const Node& node, std::string_view term, int64_t unnamed) {
  Ints labels;
  while (!term.empty()) {
    if (term.starts_with("...")) {
      labels = concatenated(labels, shifted(sequence(unnamed), -unnamed));
      term.remove_prefix(3);
      continue;
    }
    if (std::isalpha(static_cast<unsigned char>(term[0])) == 0) {
      fail_at(node, ErrorKind::Invalid, fmt::format("a label must be a letter, found '{}'", term[0]));
    }
    labels.push_back(term[0]);
    term.remove_prefix(1);
  }
  return labels;
}

}  // namespace

Einsum parse_einsum(const Node& node) {
  std::string config = node.attributes.text("einsum_config");
  std::erase(config, ' ');
  const size_t arrow = config.find("->");
  std::string_view rest = std::string_view(config).substr(0, arrow);
  if (std::ranges::count(rest, ',') + 1 != std::ssize(node.operands)) {
    fail_at(node, ErrorKind::Invalid, fmt::format("\"{}\" must have one term for each operand", config));
  }
  Einsum einsum;
  Ints all;
  int64_t most_unnamed = 0;
  for (Value operand : node.operands) {
    const std::string_view term = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(term.size() + 1, rest.size()));
    const int64_t unnamed = std::max<int64_t>(operand.type().rank() - std::ssize(read_labels(node, term, 0)), 0);
    most_unnamed = std::max(most_unnamed, unnamed);
    const Ints& labels = einsum.inputs.emplace_back(read_labels(node, term, unnamed));
    if (labels.size() != operand.shape().size()) {
      fail_at(node, ErrorKind::Invalid, fmt::format("\"{}\" does not fit {}", term, to_string(operand.type())));
    }
    all = concatenated(all, labels);
  }
  if (arrow != std::string::npos) {
    einsum.output = read_labels(node, std::string_view(config).substr(arrow + 2), most_unnamed);
  } else {
    for (int64_t label = -most_unnamed; label <= 'z'; ++label) {
      if (label < 0 || std::ranges::count(all, label) == 1) einsum.output.push_back(label);
    }
  }
  for (int64_t label : einsum.output) {
    if (contains(all, label) && std::ranges::count(einsum.output, label) == 1) continue;
    fail_at(node, ErrorKind::Invalid,
            fmt::format("the output of \"{}\" must use the inputs' labels, each once", config));
  }
  return einsum;
}

}  // namespace canter
