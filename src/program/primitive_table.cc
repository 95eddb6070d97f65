#include "program/primitive_table.h"

#include <algorithm>

#include "program/primitives/image.h"
#include "program/primitives/indexing.h"
#include "program/primitives/integer.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/narrow_rows.h"
#include "program/primitives/ordering.h"
#include "program/primitives/placement.h"
#include "program/primitives/quantized.h"
#include "program/primitives/random.h"
#include "program/primitives/sampling.h"
#include "program/primitives/signal.h"
#include "program/primitives/strings.h"
#include "program/primitives/window.h"

namespace oarlock {

std::span<const Primitive* const> all_primitives() {
  using namespace prim;
  static constexpr const Primitive* kTable[] = {&kGatherElements,
                                                &kScatterElements,
                                                &kFlatIndex,
                                                &kCheckRange,
                                                &kCountTrue,
                                                &kFindTrue,
                                                &kMap,
                                                &kMatMul,
                                                &kReduce,
                                                &kSoftmax,
                                                &kNorm,
                                                &kAttention,
                                                &kCopy,
                                                &kReshape,
                                                &kTranspose,
                                                &kSlice,
                                                &kBroadcast,
                                                &kConcat,
                                                &kPad,
                                                &kGather,
                                                &kIota,
                                                &kFromDims,
                                                &kArgReduce,
                                                &kTopK,
                                                &kCumulative,
                                                &kUnique,
                                                &kLookup,
                                                &kSuppressBoxes,
                                                &kDeterminant,
                                                &kDeviceCopy,
                                                &kByteMatMul,
                                                &kPackDigits,
                                                &kUnpackDigits,
                                                &kDecodeBlocks,
                                                &kRandom,
                                                &kResample,
                                                &kGroupMoments,
                                                &kAssembledConv,
                                                &kSample,
                                                &kBoxPool,
                                                &kRecurrent,
                                                &kLinearAttention,
                                                &kFourier,
                                                &kFormatNumber,
                                                &kParseNumber,
                                                &kJoinStrings,
                                                &kChangeCase,
                                                &kSplitStrings,
                                                &kMatchRegex,
                                                &kConv,
                                                &kPool,
                                                &kOverlapAdd,
                                                &kSeparableConv,
                                                &kNarrowMatMul,
                                                &kIntegerMatMul,
                                                &kDynamicQuantize,
                                                &kIntegerConv,
                                                &kByteLookup,

                                                &kNarrowRows};
  return kTable;
}

const Primitive& find_primitive(std::string_view name) {
  const std::span table = all_primitives();
  const auto found = std::ranges::find(table, name, &Primitive::name);
  if (found == table.end()) {
    fail(ErrorKind::kModel, "there is no primitive '{}'; a newer Oarlock may have it", name);
  }
  return **found;
}

}  // namespace oarlock
