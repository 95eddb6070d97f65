#include "base/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace oarlock {
namespace {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

// The fewest insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

// As in "mask" for "attention_mask".
bool is_part_of(std::string_view part, std::string_view whole) {
  constexpr size_t kShortestPart = 3;
  return part.size() >= kShortestPart && whole.find(part) != std::string_view::npos;
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too.
    const bool starts_c1 = byte == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    if (starts_c1) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[++i]));
    } else if ((byte < ' ' || byte == 0x7F) && kept.find(text[i]) == std::string_view::npos) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string suggestion(std::string_view name, std::span<const std::string_view> known) {
  constexpr size_t kLongestCompared = 256;  // Comparing is quadratic.
  if (name.size() > kLongestCompared) return {};
  const std::string given = lower_case(name);
  std::string_view best;
  std::pair best_rank(true, SIZE_MAX);  // A slip of the finger ranks before a part.
  for (const std::string_view candidate : known) {
    if (candidate.size() > kLongestCompared) continue;
    const std::string other = lower_case(candidate);
    const size_t distance = edit_distance(given, other);
    const bool is_slip = distance <= (std::max(given.size(), other.size()) + 1) / 3;
    if (!is_slip && !is_part_of(given, other) && !is_part_of(other, given)) continue;
    if (const std::pair rank(!is_slip, distance); rank < best_rank) {
      best_rank = rank;
      best = candidate;
    }
  }
  return best.empty() ? "" : fmt::format(" (did you mean '{}'?)", best);
}

std::string conversion_advice(DType given, DType expected) {
  if (given == expected || expected == DType::kUnknown || given == DType::kString ||
      expected == DType::kString) {
    return {};
  }
  const bool is_numpys = expected < DType::kBFloat16;  // In ONNX's order, the later ones are not.
  return fmt::format("; convert it with .astype({}.{}{})", is_numpys ? "np" : "ml_dtypes",
                     name_of(expected), expected == DType::kBool ? "_" : "");
}

}  // namespace oarlock
