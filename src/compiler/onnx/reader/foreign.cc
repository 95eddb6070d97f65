#include "compiler/onnx/reader/foreign.h"

#include <algorithm>

namespace oarlock::onnx {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr std::string_view kLfsPointer = "version https://git-lfs";

constexpr Signature kSignatures[] = {
    {0, kLfsPointer,
     "is a Git LFS pointer, not the file that it stands for; run 'git lfs pull', or download the "
     "file itself"},
    {0, "PK\3\4",
     "is a zip archive, not an ONNX model; unpack it, or if it is a PyTorch checkpoint, export the "
     "model with torch.onnx.export"},
    {0, "\x80\2\x8a",
     "is a PyTorch checkpoint, not an ONNX model; export the model with torch.onnx.export"},
    {0, "\x1f\x8b", "is compressed with gzip; unpack it first"},
    {257, "ustar", "is a tar archive; unpack it first"},
    {0, "\x89HDF", "is an HDF5 (Keras) file, not an ONNX model; convert it with tf2onnx"},
    {4, "TFL3", "is a TensorFlow Lite model, not an ONNX model; convert it with tf2onnx"},
    {4, "ORTM", "is in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "\x89OAR", "is a .oar file, which is compiled already; load it, or open a session on it"},
    {0, "GGUF", "is a GGUF file, not an ONNX model; look for an ONNX export of the model"},
    {0, "\x93NUMPY", "is a NumPy array, not an ONNX model"},
    {6, "\0\0{"sv,
     "is a safetensors file, which holds weights but no graph; export the model to ONNX"},
};

bool is_text(char c) { return static_cast<unsigned char>(c) >= ' ' || (c >= '\t' && c <= '\r'); }

}  // namespace

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with(kLfsPointer); }

std::string_view describe_foreign_file(std::string_view bytes) {
  if (bytes.empty()) return "is empty; download or export it again";
  for (const auto& [offset, magic, description] : kSignatures) {
    if (bytes.size() > offset && bytes.substr(offset).starts_with(magic)) return description;
  }
  const std::string_view head = bytes.substr(0, 512);
  if (!std::ranges::all_of(head, is_text)) return {};
  const size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (first != std::string_view::npos && head[first] == '<') {
    return "is a web page (HTML), not an ONNX model; download the raw file, not the page that "
           "shows it (on huggingface.co, the address has 'resolve' in place of 'blob')";
  }
  return "is text, not an ONNX model in its binary form; if it was downloaded, it may hold the "
         "server's error message";
}

}  // namespace oarlock::onnx
