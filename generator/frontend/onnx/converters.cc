#include "generator/frontend/onnx/converters.h"

#include "absl/base/no_destructor.h"

namespace kiln {

const Converters& AllConverters() {
  static const absl::NoDestructor<Converters> kAll([] {
    Converters all = MathConverters();
    all.merge(TensorConverters());
    all.merge(LayerConverters());
    all.merge(ControlConverters());
    all.merge(QuantizedConverters());
    return all;
  }());
  return *kAll;
}

}  // namespace kiln
