// The C interface's handle to a session.
#pragma once

#include "api/c/signature.h"
#include "api/session.h"

struct oarlock_session {
  oarlock_session(std::shared_ptr<const oarlock::Program> program,
                  const oarlock::SessionOptions& options)
      : session(std::move(program), options), signature(session.signature()) {}

  const oarlock::Session session;
  const oarlock::c::SignatureView signature;
};
