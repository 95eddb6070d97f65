// NumPy's .npy format. Whatever is wrong with a file is an input error.
#pragma once

#include <span>
#include <string>

#include "core/tensor.h"

namespace oarlock::cli {

// Gives a dense tensor that owns its memory. NumPy saves the types of ml_dtypes as untyped bytes,
// which are taken to be of the `expected` type if they have its size.
Tensor parse_npy(std::span<const std::byte> file, DType expected);

// The tensor must be dense. Types that NumPy lacks are written as untyped bytes.
void save_npy(const Tensor& tensor, const std::string& path);

}  // namespace oarlock::cli
