#include "compiler/graph/reader/text/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <random>

#include "harness.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  canter::read_and_lower(data, size, canter::read_text);
  return 0;
}

// A changed byte seldom gets past the parser. Half the time, change one size, element type or op wherever it stands.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using namespace canter;
  std::minstd_rand random(seed);
  if (size == 0 || random() % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  const auto any_size = [&] {
    constexpr std::array kSizes = {
        "0", "1", "2", "3", "4", "5", "8", "10", "17", "?", "-1", "2147483648", "4611686018427387904"};
    return std::string(kSizes[random() % kSizes.size()]);
  };
  const auto any_type = [&] {
    return std::string(info(static_cast<DType>(random() % static_cast<int>(DType::Token))).name);
  };
  const auto any_op = [&] {
    const std::string name(info(static_cast<Op>(random() % kOpCount)).name);
    return name.find('.') == std::string::npos ? "stablehlo." + name : name;
  };
  const std::function<std::string()> draw =
      std::array<std::function<std::string()>, 3>{any_size, any_type, any_op}[random() % 3];

  std::string text(reinterpret_cast<const char*>(data), size);
  std::string old = draw();
  for (int tries = 0; tries < 100 && text.find(old) == std::string::npos; ++tries) old = draw();
  const std::string fresh = draw();
  const bool everywhere = random() % 4 != 0;
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + 1)) {
    const char before = at == 0 ? ' ' : text[at - 1];
    const bool inside_word = (std::isalnum(static_cast<unsigned char>(before)) != 0 && before != 'x') ||
                             before == '%' || std::isdigit(static_cast<unsigned char>(text[at + old.size()])) != 0;
    if (inside_word || (!everywhere && random() % 2 == 0)) continue;
    text.replace(at, old.size(), fresh);
    at += fresh.size() - 1;
  }
  if (text.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(text, data);
  return text.size();
}
