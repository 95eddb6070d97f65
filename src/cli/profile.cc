#include "api/profile_report.h"
#include "base/progress.h"
#include "base/wording.h"
#include "cli/engine.h"
#include "cli/inputs.h"
#include "cli/report.h"

namespace oarlock::cli {
namespace {

Profile measure(const AnySession& session, std::span<const Value> inputs, const Options& options) {
  constexpr int kDefaultRuns = 10;
  const Progress progress("profiling");
  return session.profile(inputs, options.runs > 0 ? options.runs : kDefaultRuns,
                         run_options(options));
}

}  // namespace

ExitStatus profile_command(const Options& options) {
  const OpenModel model = open_model(options);
  const AnySession& session = *model.session;
  const std::vector<Value> inputs = read_or_generate_inputs(session.signature(), options);
  const Profile profile = measure(session, inputs, options);
  if (!options.trace.empty()) save_chrome_trace(profile, options.trace);
  if (options.json) {
    fmt::print("{}\n", profile_json(profile));
  } else {
    fmt::print("Inputs: {}\n{}", inputs_text(session.signature().inputs, inputs),
               printable(profile_table(profile), "\n"));
  }
  return kDone;
}

}  // namespace oarlock::cli
