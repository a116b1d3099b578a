#ifndef KILN_GENERATOR_WORKER_SERVE_H_
#define KILN_GENERATOR_WORKER_SERVE_H_

namespace kiln {

// Answers the requests of protocol.h from standard input on standard output,
// until the input ends. It runs whatever code it is sent.
void ServeTuner();

}  // namespace kiln

#endif  // KILN_GENERATOR_WORKER_SERVE_H_
