#include "cli/examples.h"

#include <utility>

namespace oarlock::cli {
namespace {

constexpr std::pair<std::string_view, std::string_view> kExamples[] = {
    {"oarlock", R"(
  oarlock inspect model.onnx
  oarlock run model.onnx --input x=x.npy --output-dir out
  oarlock bench model.onnx --shape x=1x3x224x224
  oarlock compile model.onnx -o model.oar
  oarlock run --help)"},
    {"run", R"(
  oarlock run model.onnx --input x=x.npy                      # Print a summary
  oarlock run model.onnx --input feeds.npz --output-dir out   # Write out/NAME.npy
  oarlock run model.onnx --input x.npy --device opencl:0 --place op:Softmax=cpu
  oarlock run model.onnx --input x.npy --tracker lab:9190 --key jetson)"},
    {"inspect", R"(
  oarlock inspect model.onnx
  oarlock inspect model.onnx --shape x=8x3x224x224   # The memory at these sizes
  oarlock inspect model.onnx --device opencl:0 --place op:Softmax=cpu
  oarlock inspect model.onnx --dot > model.dot)"},
    {"compile", R"(
  oarlock compile model.onnx -o model.oar
  oarlock compile model.onnx -o fixed.oar --shape x=1x3x224x224
  oarlock compile model.onnx -o apart.oar --weights weights)"},
    {"bench", R"(
  oarlock bench model.onnx --shape x=1x3x224x224 --threads 2
  oarlock bench model.onnx --input feeds.npz --runs 100 --json
  oarlock bench model.onnx --input feeds.npz --runs 100 --remote board:9090)"},
    {"profile", R"(
  oarlock profile model.onnx --shape x=1x3x224x224
  oarlock profile model.onnx --input feeds.npz --trace trace.json   # For Perfetto)"},
    {"compare", R"(
  oarlock compare model.onnx --input feeds.npz
  oarlock compare model.onnx --input feeds.npz --against opencl:0 --tolerance 1e-3)"},
    {"weights", R"(
  oarlock weights pack model.onnx -o weights
  oarlock weights list weights
  oarlock weights verify weights)"},
    {"pack", R"(
  oarlock weights pack model.onnx -o weights
  oarlock weights pack model.safetensors -o small --shard-mb 64 --encoding f32-to-bf16)"},
    {"list", R"(
  oarlock weights list weights
  oarlock weights list model.safetensors --json)"},
    {"verify", R"(
  oarlock weights verify weights)"},
    {"devices", R"(
  oarlock devices
  oarlock devices --json)"},
    {"serve", R"(
  oarlock serve   # For this machine only
  oarlock serve --host 0.0.0.0 --token-file farm.token --tracker lab:9190 --key jetson)"},
    {"tracker", R"(
  oarlock tracker   # For this machine only
  oarlock tracker --host 0.0.0.0 --token-file farm.token)"},
    {"query", R"(
  oarlock query lab:9190
  oarlock query lab:9190 --json)"},
};

}  // namespace

std::string examples_of(std::string_view command) {
  for (const auto& [name, examples] : kExamples) {
    if (name == command) return std::string("Examples:").append(examples);
  }
  return {};
}

}  // namespace oarlock::cli
