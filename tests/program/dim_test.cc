#include "program/dim.h"

#include <gtest/gtest.h>

#include <random>
#include <unordered_map>

#include "base/math.h"
#include "program/dim_expr.h"

namespace oarlock {
namespace {

// The values of Dims, given those of their symbols.
class Valuation {
 public:
  explicit Valuation(std::vector<int64_t> symbols) : symbols_(std::move(symbols)) {}

  int64_t of(const Dim& dim) {
    visit_atoms(
        dim, [&](const DimAtom& atom) { return atoms_.contains(atom.facts.digest); },
        [&](const DimAtom& atom) {
          const Dims& in = atom.operands;
          atoms_[atom.facts.digest] =
              in.empty() ? symbols_[atom.symbol]
                         : evaluate(atom.op, sum_of(in[0]), sum_of(in[1]), sum_of(in.back()));
        });
    return sum_of(dim);
  }

 private:
  int64_t sum_of(const Dim& dim) const {
    if (dim.is_constant()) return dim.constant();
    int64_t sum = 0;
    for (const DimTerm& term : dim.polynomial()->terms) {
      int64_t value = term.coefficient;
      for (const auto& factor : term.factors) {
        value = saturating_mul(value, atoms_.at(factor->facts.digest));
      }
      sum = saturating_add(sum, value);
    }
    return sum;
  }

  std::vector<int64_t> symbols_;
  std::unordered_map<Digest, int64_t, DigestHash> atoms_;
};

// A Dim, and the value that plain arithmetic gives it.
struct Known {
  Dim dim;
  int64_t value;
};

// None where the operation's precondition does not hold for these values.
std::optional<Known> combine(uint32_t which, const Known& a, const Known& b, const Known& c) {
  const int64_t x = a.value;
  const int64_t y = b.value;
  const bool broadcasts = x >= 0 && y >= 0 && (x == y || x == 1 || y == 1);
  if ((which >= 3 && which <= 5 && y == 0) || (which == 11 && !broadcasts)) return {};
  switch (which) {
    // clang-format off
    case 0: return Known{a.dim + b.dim, x + y};
    case 1: return Known{a.dim - b.dim, x - y};
    case 2: return Known{a.dim * b.dim, x * y};
    case 3: return Known{floor_div(a.dim, b.dim), floor_div(x, y)};
    case 4: return Known{ceil_div(a.dim, b.dim), -floor_div(-x, y)};
    case 5: return Known{floor_mod(a.dim, b.dim), x - floor_div(x, y) * y};
    case 6: return Known{min(a.dim, b.dim), std::min(x, y)};
    case 7: return Known{max(a.dim, b.dim), std::max(x, y)};
    case 8: return Known{is_equal(a.dim, b.dim), x == y};
    case 9: return Known{is_less(a.dim, b.dim), x < y};
    case 10: return Known{select(a.dim, b.dim, c.dim), x != 0 ? y : c.value};
    default: return Known{broadcast(a.dim, b.dim), x == 1 ? y : x};
      // clang-format on
  }
}

TEST(Dim, SimplificationAndBoundsAgreeWithPlainArithmetic) {
  for (uint32_t seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const auto between = [&](int64_t low, int64_t high) {
      return low + static_cast<int64_t>(random() % (high - low + 1));
    };
    const std::vector<int64_t> symbols{between(0, 2), between(0, 40), between(-9, 9)};
    Valuation valuation(symbols);
    std::vector<Known> pool{{Dim::size_symbol(0), symbols[0]},
                            {Dim::size_symbol(1), symbols[1]},
                            {Dim::value_symbol(2), symbols[2]}};
    for (const int64_t value : {between(-4, 4), between(1, 8)}) pool.push_back({value, value});
    const auto any = [&] { return pool[random() % pool.size()]; };
    for (int step = 0; step < 40; ++step) {
      const Known operands[] = {any(), any(), any()};
      const uint32_t which = random() % 12;
      const std::optional<Known> next = combine(which, operands[0], operands[1], operands[2]);
      if (!next || std::abs(next->value) > 1000) continue;
      const auto& [dim, value] = *next;
      ASSERT_TRUE(valuation.of(dim) == value && dim.lowest() <= value && value <= dim.highest())
          << "seed " << seed << ": operation " << which << " on " << to_string(operands[0].dim)
          << " and " << to_string(operands[1].dim) << " gave " << to_string(dim) << " = "
          << valuation.of(dim) << " in [" << dim.lowest() << ", " << dim.highest()
          << "] instead of " << value;
      pool.push_back(*next);
    }
  }
}

TEST(Dim, SeesWhatShapeArithmeticNeeds) {
  const Dim n = Dim::size_symbol(0);
  const Dim m = Dim::size_symbol(1);
  EXPECT_TRUE((n + m) * (n - m) == n * n - m * m);
  EXPECT_TRUE(floor_div(n * m * 384, n * 12) == m * 32);
  EXPECT_TRUE(floor_div(2 * n + 1, 2) == n);
  EXPECT_TRUE(min(n, kInt64Max) == n);
  EXPECT_TRUE(is_less(n, n + m + 1) == 1);
  EXPECT_TRUE(broadcast(min(n, 512), n) == n);
  EXPECT_FALSE(exact_div(n + 1, n).has_value());
  EXPECT_FALSE(is_less(Dim::value_symbol(2), 0).is_constant());
  EXPECT_EQ(to_string(Dims{2 * n * m - 1, 3}), "[2*s0*s1-1, 3]");
}

// Slice bounds arrive as the ends of the 64-bit range.
TEST(Dim, AChainOfStridesIsOneDivision) {
  const Dim n = Dim::size_symbol(0);
  const Dim chain = ceil_div(floor_div(n + 5, 3) - 4, 2);
  EXPECT_EQ(ceil_div(ceil_div(n, 2), 4), ceil_div(n, 8));
  EXPECT_EQ(chain, floor_div(n - 4, 6));
}

TEST(Dim, ExtremeConstantsDoNotWrap) {
  const Dim n = Dim::size_symbol(0);
  const Dim v = Dim::value_symbol(1);
  for (const int64_t end : {kInt64Min, -kInt64Max, kInt64Max - 1, kInt64Max}) {
    for (const int64_t value : {kInt64Min, -kInt64Max, int64_t{-1}, int64_t{0}, kInt64Max}) {
      Valuation valuation({5, value});
      SCOPED_TRACE(std::to_string(end) + " and " + std::to_string(value));
      EXPECT_EQ(valuation.of(min(v, end)), std::min(value, end));
      EXPECT_EQ(valuation.of(max(v, end)), std::max(value, end));
      EXPECT_EQ(valuation.of(is_less(v, end)), value < end);
      EXPECT_EQ(valuation.of(is_less(end, v)), end < value);
      EXPECT_EQ(valuation.of(is_equal(v, end)), value == end);
      EXPECT_EQ(valuation.of(min(max(n + end, 0), n)), end < 0 ? 0 : 5);
      EXPECT_EQ(valuation.of(min(max(n + v, 0), n)), std::clamp(saturating_add(5, value), 0L, 5L));
    }
  }
}

TEST(Dim, NothingRecursesOnDepth) {
  Dim deep = Dim::size_symbol(0);
  int64_t expected = 1'000'000;
  for (int level = 0; level < 100'000; ++level) {
    deep = max(deep - 1, Dim::size_symbol(1));
    expected = std::max<int64_t>(expected - 1, 7);
  }
  EXPECT_EQ(Valuation({1'000'000, 7}).of(deep), expected);
  EXPECT_LT(to_string(deep).size(), 200);
  int symbols = 0;
  SymbolCollector().collect(deep, [&](SymbolId) { ++symbols; });
  EXPECT_EQ(symbols, 2);
}

TEST(Dim, LongSumsAndProductsStayShort) {
  Dim sum = 0;
  Dim power = 1;
  for (SymbolId id = 0; id < 200; ++id) {
    sum = sum + Dim::size_symbol(id);
    if (id < 40) power = power * (Dim::size_symbol(id) + 1);
  }
  Valuation ones(std::vector<int64_t>(200, 1));
  EXPECT_EQ(ones.of(sum), 200);
  EXPECT_EQ(ones.of(power), int64_t{1} << 40);
  EXPECT_LE(sum.polynomial()->terms.size(), 32);
  EXPECT_LE(power.polynomial()->terms.size(), 32);
}

}  // namespace
}  // namespace oarlock
