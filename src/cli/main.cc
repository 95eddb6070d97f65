// Parses the command line. No other file includes CLI11, which is slow to compile.
//
// Ctrl-C keeps its default action: nothing here needs tidying, and a shell loop stops only for a
// child that the signal has killed.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <iostream>

#include "base/error.h"
#include "base/progress.h"
#include "base/wording.h"
#include "cli/commands.h"
#include "cli/examples.h"
#include "server/server.h"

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

// The error, with the command or option that a word that was not understood may stand for.
std::string explain_usage(const CLI::App* parser, const CLI::Error& error) {
  std::string command = parser->get_name();
  while (!parser->get_subcommands().empty()) {
    parser = parser->get_subcommands().front();
    command += " " + parser->get_name();
  }
  std::vector<std::string> words;
  for (const CLI::App* each : parser->get_subcommands({})) words.push_back(each->get_name());
  for (const CLI::Option* option : parser->get_options()) {
    if (option->get_group().empty()) continue;
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
  }
  const std::vector<std::string_view> known(words.begin(), words.end());
  const std::vector<std::string> strays = parser->remaining();
  const std::string guess =
      strays.empty() ? "" : suggestion(strays[0].substr(0, strays[0].find('=')), known);
  return fmt::format("oarlock: {}{}\nSee `{} --help`.\n", error.what(), guess, command);
}

class Parser {
 public:
  using Command = ExitStatus (*)(const Options&);

  Parser() {
    app_.set_version_flag("--version", "oarlock " OARLOCK_VERSION);
    app_.require_subcommand(0, 1);
    app_.failure_message(explain_usage);

    add_run_command();
    add_inspect_command();
    add_compile_command();
    add_bench_command();
    add_profile_command();
    add_compare_command();
    add_weights_commands();
    add_command("devices", "List the devices present", devices_command);
    add_serve_command();
    add_service_options(add_command("tracker", "Lease out a farm's servers", tracker_command));
    add_query_command();

    add_examples(app_);
    refuse_empty_values(app_);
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
  static void add_examples(CLI::App& parser) {
    parser.footer(examples_of(parser.get_name()) +
                  "\n\nExit status: 0 done, 1 failed, 2 wrong usage.");
    for (CLI::App* command : parser.get_subcommands({})) add_examples(*command);
  }

  // A shell variable that is not set must not pass for an option that was left out.
  static void refuse_empty_values(CLI::App& parser) {
    for (CLI::Option* option : parser.get_options()) {
      if (option->get_expected_min() == 0 || option->check_lname("key")) continue;
      option->check([](const std::string& text) -> std::string {
        return text.empty() ? "its value is empty" : "";
      });
    }
    for (CLI::App* command : parser.get_subcommands({})) refuse_empty_values(*command);
  }

  CLI::App& add_command(const char* name, const char* help, Command command,
                        CLI::App* parent = nullptr) {
    CLI::App* parser = (parent ? parent : &app_)->add_subcommand(name, help);
    parser->add_flag("--json", options_.json, "Report as JSON");
    commands_.emplace_back(parser, command);
    return *parser;
  }

  CLI::App& add_model_command(const char* name, const char* help, Command command) {
    CLI::App& parser = add_command(name, help, command);
    parser.add_option("MODEL", options_.model, "An ONNX or .oar file")
        ->required()
        ->type_name("FILE");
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
    add_placement(parser);
    parser.add_flag_callback(
        "--no-optimize", [this] { options_.optimize = false; }, "Turn off the optional passes");
    parser.add_option("--quantize", options_.quantize, "Round the weights of products and lookups")
        ->check(CLI::IsMember({"int8", "int4"}));
    add_number(parser, "--threads", "N", options_.threads, 1, "The most threads for a run");
    add_number(parser, "--timeout", "SECONDS", options_.timeout, 0.0,
               "Stop a run that takes longer");
    return parser;
  }

  void add_run_command() {
    CLI::App& run = add_model_command("run", "Run a model once", run_command);
    run.add_option("-o,--output-dir", options_.output_dir, "Write each output there as NAME.npy")
        ->type_name("DIR");
    add_weights_option(run);
    add_remote_options(run);
  }

  void add_inspect_command() {
    CLI::App& inspect = add_model_command(
        "inspect", "Show inputs, outputs, operators, what is unsupported, and memory",
        inspect_command);
    add_generation(inspect);
    inspect.add_flag("--ir", options_.ir, "Print the final IR");
    inspect.add_flag("--bytecode", options_.bytecode, "Print the disassembly");
    inspect.add_flag("--dot", options_.dot, "Print the graph for Graphviz, coloured by device");
    add_weights_option(inspect);
    add_token_file(inspect);
  }

  void add_compile_command() {
    CLI::App& compile =
        add_model_command("compile", "Compile a model and save it", compile_command);
    for (const char* name : {"--threads", "--timeout"})
      compile.remove_option(compile.get_option(name));
    compile.get_option("--input")
        ->description("A sample input, to report the error that --quantize brings")
        ->needs("--quantize");
    add_shapes(compile, "Fix the sizes of an input");
    compile.add_option("-o,--output", options_.output, "The file to write")
        ->required()
        ->type_name("FILE.oar");
    compile.add_option("--weights", options_.weights, "Keep the weights apart, in a cache there")
        ->type_name("DIR");
  }

  void add_bench_command() {
    CLI::App& bench = add_model_command("bench", "Measure latency", bench_command);
    add_generation(bench);
    add_number(bench, "--runs", "N", options_.runs, 1, "Timed runs (default: 2 seconds' worth)");
    add_number(bench, "--warmup", "N", options_.warmup, 0, "Untimed runs before them (default: 3)");
    add_weights_option(bench);
    add_remote_options(bench);
  }

  void add_profile_command() {
    CLI::App& profile = add_model_command("profile", "Show where the time goes", profile_command);
    add_generation(profile);
    add_number(profile, "--runs", "N", options_.runs, 1, "Timed runs (default: 10)");
    profile.add_option("--trace", options_.trace, "Write a Chrome trace")->type_name("FILE");
    add_weights_option(profile);
    add_remote_options(profile);
  }

  void add_compare_command() {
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
    add_token_file(compare);
  }

  void add_query_command() {
    CLI::App& query = add_command("query", "Show a farm's servers and queues", query_command);
    query
        .add_option("--tracker,ADDRESS", options_.tracker, "The tracker (default: 127.0.0.1:9190)")
        ->type_name("ADDRESS");
    add_token_file(query);
  }

  void add_weights_option(CLI::App& parser) {
    parser.add_option("--weights", options_.weights, "A weight cache, or safetensors, to run with")
        ->type_name("DIR");
  }

  void add_weights_commands() {
    CLI::App* group =
        app_.add_subcommand("weights", "Sharded weight caches")->require_subcommand(1);
    CLI::App& pack = add_command("pack", "Write a cache", weights_pack_command, group);
    pack.add_option("SOURCE", options_.weights,
                    "ONNX, safetensors or their index, .npz, or a cache")
        ->required();
    pack.add_option("DIR,-o,--output,--output-dir", options_.output_dir, "The cache's folder")
        ->required();
    add_number(pack, "--shard-mb", "MB", options_.shard_mb, 1e-6,
               "The largest shard (default: 32)");
    pack.add_option("--encoding", options_.encoding, "The default, raw, is lossless")
        ->check(CLI::IsMember({"raw", "f32-to-bf16"}));
    for (CLI::App* parser :
         {&add_command("list", "List a cache's tensors", weights_list_command, group),
          &add_command("verify", "Check every shard", weights_verify_command, group)}) {
      parser->add_option("DIR", options_.weights, "A cache, or safetensors")->required();
    }
  }

  void add_token_file(CLI::App& parser) {
    parser.add_option("--token-file", options_.token_file, "The token (default: $OARLOCK_TOKEN)")
        ->type_name("FILE");
  }

  void add_service_options(CLI::App& parser) {
    parser.add_option("--host", options_.host, "Where to listen (default: 127.0.0.1)")
        ->type_name("HOST");
    add_number(parser, "--port", "N", options_.port, uint16_t{0}, "The port; 0 takes a free one");
    parser.add_flag("--insecure", options_.insecure, "Listen beyond loopback without a token");
    add_token_file(parser);
    parser.add_option("--launcher-fd", options_.launcher_fd)->group("");
  }

  void add_remote_options(CLI::App& parser) {
    parser.add_option("--remote", options_.remote, "Run on this server")->type_name("ADDRESS");
    CLI::Option* key = parser.add_option("--key", options_.key, "The server's")->type_name("KEY");
    parser.add_option("--tracker", options_.tracker, "Run on a server leased from this tracker")
        ->type_name("ADDRESS")
        ->needs(key)
        ->excludes("--remote");
    add_number(parser, "--wait", "SECONDS", options_.wait, 0.0,
               "For a free server (default: without limit)");
    add_number(parser, "--lease", "SECONDS", options_.lease, 0.001,
               "Hold the server at most so long");
    add_token_file(parser);
    parser.get_option("--wait")->needs("--tracker");
    parser.callback([this, &parser] {
      if (!options_.remote.empty() || !options_.tracker.empty()) return;
      for (const char* name : {"--key", "--lease"}) {
        if (parser.count(name) > 0) throw CLI::RequiresError(name, "--tracker or --remote");
      }
    });
  }

  void add_serve_command() {
    CLI::App& serve = add_command("serve", "Offer this machine's devices", serve_command);
    add_service_options(serve);
    serve.add_option("--key", options_.key, "What clients ask for")->type_name("KEY");
    serve.add_option("--tracker", options_.tracker, "Be leased out by this tracker")
        ->type_name("ADDRESS");
    serve.add_option("--advertise", options_.advertise, "Where the tracker should send clients")
        ->type_name("HOST[:PORT]")
        ->needs("--tracker");
    serve.add_option("--store", options_.store, "Keep uploads there, across restarts")
        ->type_name("DIR");
    add_number(serve, "--max-store-mb", "N", options_.max_store_mb, uint32_t{1},
               "For uploads (default: half the free space, up to 64 GiB)");
    add_number(serve, "--max-memory-mb", "N", options_.max_memory_mb, uint32_t{1},
               "For one client (default: 90% of the machine's)");
    add_number(serve, "--max-clients", "N", options_.max_clients, 1,
               "At once, without a tracker (default: 32)");
    add_number(serve, "--max-lease", "SECONDS", options_.lease, 0.001,
               "End every connection after this long");
  }

  void add_placement(CLI::App& parser) {
    const auto read = [this](const std::vector<std::string>& arguments) {
      for (const std::string& argument : arguments) {
        const size_t equals = argument.rfind('=');
        if (equals == std::string::npos || equals == 0 || equals + 1 == argument.size()) {
          throw CLI::ValidationError("--place",
                                     "expected PATTERN=DEVICE, but got '" + argument + "'");
        }
        options_.place.push_back({argument.substr(0, equals), argument.substr(equals + 1)});
      }
    };
    parser
        .add_option_function<std::vector<std::string>>(
            "--place", read, "Run some nodes elsewhere: a name, a glob or op:Conv. The last wins")
        ->type_name("PATTERN=DEVICE")
        ->allow_extra_args(false);
    parser.add_flag("--strict", options_.strict, "Fail if a device lacks an operator");
  }

  void add_shapes(CLI::App& parser, const char* help) {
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
    parser.add_option_function<std::vector<std::string>>("--shape", read, help)
        ->type_name("NAME=1x128")
        ->allow_extra_args(false);
  }

  void add_generation(CLI::App& parser) {
    add_shapes(parser, "The shape of an input that is generated instead of read");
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
  if (argc == 2 && argv[1] == server::kWorkerArgument) server::run_worker();
  set_progress_mode(ProgressMode::kEager);
  try {
    const int status = cli::Parser().run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      fail(ErrorKind::kInput, "cannot write to standard output");
    return status;
  } catch (...) {
    std::fflush(stdout);
    std::fprintf(stderr, "oarlock: %s\n", printable(current_error().what(), "\n").c_str());
    return cli::kFailed;
  }
}
