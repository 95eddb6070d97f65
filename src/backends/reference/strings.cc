#include "core/strings.h"

#include <re2/re2.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <cwctype>
#include <map>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/stop_meter.h"
#include "base/element.h"

namespace oarlock::reference {
namespace {

constexpr std::string_view kWhiteSpace = " \t\n\v\f\r";

std::string_view text_at(const KernelArgs& args, size_t input, int64_t offset) {
  return text_of(args.in<StringRef>(input)[offset]);
}

// Numbers and case must not depend on the locale that the application has chosen.
locale_t unicode_locale() {
  static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (!locale) fail(ErrorKind::kDevice, "string operators need the C.UTF-8 locale; install it");
  return locale;
}

std::string format_number(DType dtype, const std::byte* element) {
  if (!is_float(dtype)) {
    const int64_t value = load_as_int(dtype, element);
    return dtype == DType::kUInt64 ? std::to_string(static_cast<uint64_t>(value))
                                   : std::to_string(value);
  }
  const double value = load_as_double(dtype, element);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  return dtype == DType::kFloat64 ? fmt::format("{}", value)
                                  : fmt::format("{}", static_cast<float>(value));
}

template <class Integer>
bool parse_integer(std::string_view text, DType dtype, std::byte* element) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return false;
  store_int(dtype, element, static_cast<int64_t>(value));
  return true;
}

void parse_number(std::string_view text, DType dtype, std::byte* element) {
  text = text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  const std::string_view digits = text.substr(text.starts_with('+') && !text.starts_with("+-"));
  if (is_integer(dtype) && (parse_integer<int64_t>(digits, dtype, element) ||
                            parse_integer<uint64_t>(digits, dtype, element))) {
    return;
  }
  const std::string terminated(text);
  char* end = nullptr;
  const double value = strtod_l(terminated.c_str(), &end, unicode_locale());
  if (text.empty() || end != terminated.c_str() + text.size()) {
    fail(ErrorKind::kInput, "'{}' is not a number", text.substr(0, 100));
  }
  store_double(dtype, element, value);
}

// Takes one character off the front.
wint_t take_character(std::string_view& text) {
  const int ones = std::countl_one(static_cast<uint8_t>(text[0]));
  const size_t length = std::max(ones, 1);
  bool valid = ones != 1 && ones <= 4 && length <= text.size();
  wint_t code = static_cast<uint8_t>(text[0]) & (0x7fU >> ones);
  for (size_t i = 1; i < length && valid; ++i) {
    valid = (text[i] & 0xc0) == 0x80;
    code = code << 6 | (text[i] & 0x3f);
  }
  if (!valid) fail(ErrorKind::kInput, "a string is not valid UTF-8");
  text.remove_prefix(length);
  return code;
}

void append_character(wint_t code, std::string& text) {
  const int more = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  const wint_t marker = more == 0 ? 0 : 0xff80U >> more;
  text += static_cast<char>(marker | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

std::vector<std::string_view> split(std::string_view text, std::string_view delimiter,
                                    int64_t limit) {
  std::vector<std::string_view> pieces;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
      if (text.empty()) return pieces;
    }
    size_t end = delimiter.empty() ? text.find_first_of(kWhiteSpace) : text.find(delimiter);
    if (std::ssize(pieces) == limit) end = std::string_view::npos;
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + delimiter.size());
  }
}

// Valid until this thread's next call.
const RE2& compiled_pattern(const std::string& pattern) {
  constexpr size_t kMaxCached = 16;
  static thread_local std::map<std::string, RE2> cache;
  if (cache.size() >= kMaxCached && !cache.contains(pattern)) cache.clear();
  const RE2& compiled = cache.try_emplace(pattern, pattern, RE2::Quiet).first->second;
  if (!compiled.ok()) {
    fail(ErrorKind::kModel, "the regular expression is not valid: {}", compiled.error());
  }
  return compiled;
}

}  // namespace

void run_format_number(const Operation&, const KernelArgs& args) {
  const Layout& x = args.shapes.inputs[0];
  StopMeter meter(args.parallel);
  for (int64_t i = 0; i < x.count(); ++i) {
    meter.advance();
    args.out<StringRef>()[i] =
        args.strings.add(format_number(x.dtype, args.in(0) + i * size_of(x.dtype)));
  }
}

void run_parse_number(const Operation&, const KernelArgs& args) {
  const Layout& y = args.shapes.outputs[0];
  StopMeter meter(args.parallel);
  for (int64_t i = 0; i < y.count(); ++i) {
    meter.advance();
    parse_number(text_at(args, 0, i), y.dtype, args.out() + i * size_of(y.dtype));
  }
}

void run_join_strings(const Operation&, const KernelArgs& args) {
  const Layout& y = args.shapes.outputs[0];
  Shape index(y.rank());
  StopMeter meter(args.parallel);
  for (int64_t i = 0; i < y.count(); ++i, next_index(index, y.shape)) {
    meter.advance();
    std::string text(text_at(args, 0, broadcast_offset(args.shapes.inputs[0], index)));
    text += text_at(args, 1, broadcast_offset(args.shapes.inputs[1], index));
    args.out<StringRef>()[i] = args.strings.add(std::move(text));
  }
}

void run_change_case(const Operation& op, const KernelArgs& args) {
  const auto change = op.attributes.flag("upper") ? towupper_l : towlower_l;
  StopMeter meter(args.parallel);
  for (int64_t i = 0; i < args.shapes.outputs[0].count(); ++i) {
    meter.advance();
    std::string changed;
    for (std::string_view rest = text_at(args, 0, i); !rest.empty();) {
      append_character(change(take_character(rest), unicode_locale()), changed);
    }
    args.out<StringRef>()[i] = args.strings.add(std::move(changed));
  }
}

void run_split_strings(const Operation& op, const KernelArgs& args) {
  const std::string& delimiter = op.attributes.text("delimiter");
  const int64_t limit = op.attributes.integer("limit");
  const int64_t width = args.shapes.dims[0];
  StopMeter meter(args.parallel);
  for (int64_t i = 0; i < args.shapes.inputs[0].count(); ++i) {
    meter.advance();
    const std::vector<std::string_view> pieces = split(text_at(args, 0, i), delimiter, limit);
    args.out<int64_t>(1)[i] = std::ssize(pieces);
    for (int64_t j = 0; j < width; ++j) {
      args.out<StringRef>()[i * width + j] =
          j < std::ssize(pieces) ? args.strings.add(std::string(pieces[j])) : nullptr;
    }
  }
}

void run_match_regex(const Operation& op, const KernelArgs& args) {
  const RE2& pattern = compiled_pattern(op.attributes.text("pattern"));
  StopMeter meter(args.parallel);
  for (int64_t i = 0; i < args.shapes.outputs[0].count(); ++i) {
    meter.advance();
    args.out<bool>()[i] = RE2::FullMatch(text_at(args, 0, i), pattern);
  }
}

}  // namespace oarlock::reference
