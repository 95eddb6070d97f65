// Checks what an Error says.
#pragma once

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/function_ref.h"

namespace oarlock::test {

inline ::testing::AssertionResult throws(FunctionRef<void()> action, ErrorKind kind,
                                         std::string_view part_of_message) {
  try {
    action();
  } catch (const Error& error) {
    const bool says_it = std::string_view(error.what()).find(part_of_message) != std::string::npos;
    if (error.kind() == kind && says_it) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure()
           << "it threw kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "it did not throw";
}

}  // namespace oarlock::test

#define EXPECT_ERROR(statement, kind, part_of_message) \
  EXPECT_TRUE(::oarlock::test::throws([&] { statement; }, ErrorKind::kind, part_of_message))
