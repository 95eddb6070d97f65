#include "cli/unicode.h"

#include <bit>

namespace oarlock::cli {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

bool is_valid(char32_t code) { return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF); }

int encoded_length(char32_t code) {
  return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
}

}  // namespace

std::string to_utf8(std::u32string_view text) {
  std::string bytes;
  for (char32_t code : text) {
    if (!is_valid(code)) code = kReplacement;
    const int length = encoded_length(code);
    const unsigned marker = length == 1 ? 0 : 0xFF00U >> length;
    bytes += static_cast<char>(marker | code >> 6 * (length - 1));
    for (int i = length - 2; i >= 0; --i) bytes += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  }
  return bytes;
}

std::u32string to_utf32(std::string_view text) {
  std::u32string codes;
  for (size_t next = 0; next < text.size();) {
    const auto lead = static_cast<unsigned char>(text[next++]);
    const int ones = std::countl_one(lead);
    char32_t code = lead & (0x7FU >> ones);
    int length = 1;
    for (; length < ones && next < text.size() && (text[next] & 0xC0) == 0x80; ++length) {
      code = code << 6 | (text[next++] & 0x3F);
    }
    const bool is_whole = ones == 0 || (ones > 1 && length == ones);
    codes += is_whole && is_valid(code) && length == encoded_length(code) ? code : kReplacement;
  }
  return codes;
}

}  // namespace oarlock::cli
