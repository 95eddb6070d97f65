// Types and signatures as the C interface's plain structs, with the memory that those point to.
// Immutable, and neither copied nor moved.
#pragma once

#include <deque>

#include "oarlock/oarlock.h"
#include "program/signature.h"

namespace oarlock::c {

class Info {
 public:
  // `shape` takes the place of the type's sizes.
  Info(Declaration declaration, Ints shape);
  Info(const Info&) = delete;
  Info& operator=(const Info&) = delete;

  const oarlock_info* get() const { return &info_; }

 private:
  const Declaration declaration_;
  const std::string type_;
  const Ints shape_;
  std::vector<const char*> symbols_;
  oarlock_info info_{};
};

class SignatureView {
 public:
  // The signature must outlast it.
  explicit SignatureView(const Signature& signature);
  SignatureView(const SignatureView&) = delete;
  SignatureView& operator=(const SignatureView&) = delete;

  const oarlock_signature* get() const { return &view_; }

 private:
  std::vector<const oarlock_info*> describe(const std::vector<Declaration>& declarations);

  std::deque<Info> infos_;
  const std::vector<const oarlock_info*> inputs_;
  const std::vector<const oarlock_info*> outputs_;
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
  oarlock_signature view_{};
};

}  // namespace oarlock::c
