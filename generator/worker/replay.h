#ifndef KILN_GENERATOR_WORKER_REPLAY_H_
#define KILN_GENERATOR_WORKER_REPLAY_H_

#include "generator/worker/harness.h"

namespace kiln {

// Times GPU code with cold caches and no work on the host. A dozen or more
// calls, which rotate over enough copies of the arguments to exceed the L2
// cache several times, are captured in a graph. The result is the median of a
// short burst of its replays, for one call. FindGpu must have found a GPU.
Outcome TimeReplay(const CallData& data, const Harness::Code& code);

}  // namespace kiln

#endif  // KILN_GENERATOR_WORKER_REPLAY_H_
