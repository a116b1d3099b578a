#ifndef KILN_IR_ACTIONS_H_
#define KILN_IR_ACTIONS_H_

// Walks over a program's actions.

#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "ir/program.h"

namespace kiln {

// Calls `visit` for each action in order, and for a repeat before its body.
template <typename Actions, typename Visitor>
void VisitActions(Actions& actions, const Visitor& visit) {
  for (auto& action : actions) {
    visit(action);
    if (auto* repeat = std::get_if<Repeat>(&action.op)) {
      VisitActions(repeat->body, visit);
    }
  }
}

// The addresses of this action alone; none for a repeat.
inline std::vector<Address*> AddressesOf(Action& action) {
  std::vector<Address*> addresses;
  std::visit(
      absl::Overload{[](Repeat&) {},
                     [&](Copy& copy) { addresses = {&copy.from, &copy.to}; },
                     [&](auto& call) {
                       for (Address& a : call.arguments)
                         addresses.push_back(&a);
                     }},
      action.op);
  return addresses;
}

}  // namespace kiln

#endif  // KILN_IR_ACTIONS_H_
