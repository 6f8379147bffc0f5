#include "compiler/loops/config.h"

#include <fmt/core.h>

#include <algorithm>

namespace canter::loops {

int64_t Config::choose(const Target& target, const std::string& name, int64_t proposed, Range allowed) {
  const auto given = target.overrides.find(schedule + "." + name);
  const int64_t value =
      given == target.overrides.end() ? proposed : std::clamp(given->second, allowed.least, allowed.most);
  choices.emplace_back(name, value);
  return value;
}

std::string to_string(const Config& config) {
  std::string text = config.schedule;
  for (const auto& [name, value] : config.choices) text += fmt::format(" {}={}", name, value);
  return text;
}

}  // namespace canter::loops
