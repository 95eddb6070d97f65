#include "base/small_vector.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>
#include <vector>

namespace oarlock {
namespace {

TEST(SmallVector, BehavesAsAVectorOnBothSidesOfItsCapacity) {
  std::mt19937 random(1);
  SmallVector<int, 3> small[2];
  std::vector<int> plain[2];
  for (int step = 0; step < 20000; ++step) {
    const size_t to = random() % 2;
    const size_t from = random() % 2;
    const size_t size = random() % 8;
    switch (random() % 6) {
      case 0:
        small[to].push_back(step);
        plain[to].push_back(step);
        break;
      case 1:
        small[to].resize(size, step);
        plain[to].resize(size, step);
        break;
      case 2:
        small[to] = small[from];
        plain[to] = plain[from];
        break;
      case 3:
        small[to] = std::move(small[1 - to]);
        plain[to] = std::exchange(plain[1 - to], {});
        break;
      case 4:
        small[to].assign(plain[from]);
        plain[to] = plain[from];
        break;
      default:
        small[to] = SmallVector<int, 3>(size, step);
        plain[to].assign(size, step);
    }
    for (const size_t i : {0, 1})
      ASSERT_EQ(std::vector(small[i].begin(), small[i].end()), plain[i]);
    ASSERT_EQ(small[0] == small[1], plain[0] == plain[1]);
  }
}

}  // namespace
}  // namespace oarlock
