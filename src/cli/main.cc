// Parses the command line. No other file includes CLI11, which is slow to compile.
//
// Ctrl-C keeps its default action: nothing here needs tidying, and a shell loop stops only for a
// child that the signal has killed.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <iostream>

#include "base/error.h"
#include "cli/commands.h"

namespace oarlock::cli {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text, Number least) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !(number >= least)) return {};
  return number;
}

// "1x128". The empty text is a scalar's shape.
std::optional<Ints> parse_sizes(std::string_view text) {
  Ints sizes;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find_first_of("x,", begin), text.size());
    const std::optional<int64_t> size = parse_number<int64_t>(text.substr(begin, end - begin), 0);
    if (!size) return {};
    sizes.push_back(*size);
    begin = end + 1;
  }
  return sizes;
}

class Parser {
 public:
  using Command = ExitStatus (*)(const Options&);

  Parser() {
    app_.set_version_flag("--version", "oarlock " OARLOCK_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer("Exit status: 0 done, 1 failed, 2 wrong usage.");

    CLI::App& run = add_model_command("run", "Run a model once", run_command);
    run.add_option("-o,--output-dir", options_.output_dir, "Write each output there as NAME.npy")
        ->type_name("DIR");

    CLI::App& inspect = add_model_command(
        "inspect", "Show inputs, outputs, operators, what is unsupported, and memory",
        inspect_command);
    add_generation(inspect);
    inspect.add_flag("--ir", options_.ir, "Print the final IR");
    inspect.add_flag("--bytecode", options_.bytecode, "Print the disassembly");
    inspect.add_flag("--dot", options_.dot, "Print the file's graph for Graphviz");

    CLI::App& bench = add_model_command("bench", "Measure latency", bench_command);
    add_generation(bench);
    add_number(bench, "--runs", "N", options_.runs, 1, "Timed runs (default: 2 seconds' worth)");
    add_number(bench, "--warmup", "N", options_.warmup, 0, "Untimed runs before them (default: 3)");

    CLI::App& profile = add_model_command("profile", "Show where the time goes", profile_command);
    add_generation(profile);
    add_number(profile, "--runs", "N", options_.runs, 1, "Timed runs (default: 10)");
    profile.add_option("--trace", options_.trace, "Write a Chrome trace")->type_name("FILE");

    CLI::App& compare = add_model_command(
        "compare", "Run optimised and unoptimised, and name the first node that differs",
        compare_command);
    add_generation(compare);
    compare.add_option("--against", options_.against, "Compare with this device instead")
        ->type_name("DEVICE");
    compare.get_option("--no-optimize")->needs("--against");
    add_number(compare, "--tolerance", "X", options_.tolerance, 0.0,
               "Allowed error, as a share of a value's largest magnitude (default: 1e-4, or more "
               "for narrow floats)");

    add_command("devices", "List the devices present", devices_command);
  }

  int run(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kDone : kWrongUsage;
    }
    for (const auto& [parser, command] : commands_) {
      if (parser->parsed()) return command(options_);
    }
    std::cerr << app_.help();
    return kWrongUsage;
  }

 private:
  CLI::App& add_command(const char* name, const char* help, Command command) {
    CLI::App* parser = app_.add_subcommand(name, help);
    parser->add_flag("--json", options_.json, "Report as JSON");
    commands_.emplace_back(parser, command);
    return *parser;
  }

  CLI::App& add_model_command(const char* name, const char* help, Command command) {
    CLI::App& parser = add_command(name, help, command);
    parser.add_option("MODEL", options_.model, "An ONNX file")->required()->type_name("FILE");
    // --input takes one value, or it would swallow a MODEL after it. Further ones are positional.
    const auto add_inputs = [this](const std::vector<std::string>& inputs) {
      options_.inputs.insert(options_.inputs.end(), inputs.begin(), inputs.end());
    };
    CLI::Option* input = parser.add_option_function<std::vector<std::string>>(
        "-i,--input", add_inputs,
        "An input, from .npy, .npz or .pb. A bare FILE.npz gives all that it holds");
    input->type_name("NAME=FILE")->allow_extra_args(false);
    const auto add_further = [input, add_inputs](const std::vector<std::string>& inputs) {
      if (input->empty()) throw CLI::ExtrasError(inputs);
      add_inputs(inputs);
    };
    parser.add_option_function<std::vector<std::string>>("NAME=FILE", add_further)->group("");
    parser.add_option("--device", options_.device, "Where to run (default: cpu)")
        ->type_name("DEVICE");
    parser.add_flag_callback(
        "--no-optimize", [this] { options_.optimize = false; }, "Turn off the optional passes");
    add_number(parser, "--threads", "N", options_.threads, 1, "The most threads for a run");
    add_number(parser, "--timeout", "SECONDS", options_.timeout, 0.0,
               "Stop a run that takes longer");
    return parser;
  }

  void add_generation(CLI::App& parser) {
    const auto read = [this](const std::vector<std::string>& arguments) {
      for (const std::string& argument : arguments) {
        const size_t equals = argument.rfind('=');
        const bool is_named = equals != std::string::npos && equals != 0;
        const auto sizes = is_named ? parse_sizes(argument.substr(equals + 1)) : std::nullopt;
        if (!sizes) {
          throw CLI::ValidationError("--shape", "expected NAME=1x128, but got '" + argument + "'");
        }
        options_.shapes[argument.substr(0, equals)] = *sizes;
      }
    };
    parser
        .add_option_function<std::vector<std::string>>(
            "--shape", read, "The shape of an input that is generated instead of read")
        ->type_name("NAME=1x128")
        ->allow_extra_args(false);
    add_number(parser, "--seed", "N", options_.seed, uint64_t{0}, "For generated inputs");
  }

  template <class Target, class Number>
  static void add_number(CLI::App& parser, const char* name, const char* type_name, Target& target,
                         Number least, const char* help) {
    const auto read = [name, &target, least](const std::string& text) {
      const std::optional<Number> number = parse_number(text, least);
      if (!number) {
        throw CLI::ValidationError(
            name, fmt::format("expected a number from {} up, but got '{}'", least, text));
      }
      target = *number;
    };
    parser.add_option_function<std::string>(name, read, help)->type_name(type_name);
  }

  CLI::App app_{"A compiler and runtime for ONNX models.", "oarlock"};
  Options options_;
  std::vector<std::pair<const CLI::App*, Command>> commands_;
};

}  // namespace
}  // namespace oarlock::cli

int main(int argc, char** argv) {
  using namespace oarlock;
  try {
    const int status = cli::Parser().run(argc, argv);
    if (std::fflush(stdout) != 0) fail(ErrorKind::kInput, "cannot write to standard output");
    return status;
  } catch (...) {
    std::fflush(stdout);
    std::fprintf(stderr, "oarlock: %s\n", current_error().what());
    return cli::kFailed;
  }
}
