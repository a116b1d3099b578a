#include "ir/views.h"

#include "ir/visit.h"

namespace kiln {

Expr ReadThrough(const ViewNode& view, const std::vector<Expr>& indices) {
  return view.source.At(Substitute(view.indices, Zip(view.axes, indices)));
}

Stage AsStage(const ViewNode& view) {
  return {.results = {view.result},
          .axes = view.axes,
          .values = {view.source.At(view.indices)}};
}

}  // namespace kiln
