// Serves embeddings from several threads, and swaps in each file of weights on
// its command line while they run.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#ifdef MINILM
#include "examples/embedding/minilm.h"
constexpr int64_t kWidth = 384;
#else
#include "examples/embedding/tiny.h"
constexpr int64_t kWidth = 16;
#endif

namespace {

using Sentence = std::vector<int64_t>;  // the ids from a tokenizer
using Weights = std::shared_ptr<const embedder::Weights>;

void Require(bool ok, const char* problem) {
  if (ok) return;
  std::fprintf(stderr, "%s\n", problem);
  std::_Exit(1);
}

// A request holds on to the weights that it began with, so the old file stays
// mapped until the last such request ends.
class CurrentWeights {
 public:
  kiln::Status Swap(const char* path) {
    auto next = std::make_shared<embedder::Weights>();
    const kiln::Status status = next->Load(path);
    const std::scoped_lock lock(mutex_);
    if (status.ok()) weights_ = std::move(next);
    return status;
  }
  Weights Get() const {
    const std::scoped_lock lock(mutex_);
    return weights_;
  }

 private:
  mutable std::mutex mutex_;
  Weights weights_;
};

// kWidth numbers for each sentence. Only the longest decides the work.
std::vector<float> Embed(const Weights& weights,
                         const std::vector<Sentence>& sentences) {
  const size_t batch = sentences.size();
  size_t length = 0;
  for (const Sentence& s : sentences) length = std::max(length, s.size());
  std::vector<int64_t> ids;
  std::vector<int64_t> mask;
  for (const Sentence& sentence : sentences) {
    const size_t end = ids.size() + length;
    ids.insert(ids.end(), sentence.begin(), sentence.end());
    mask.resize(ids.size(), 1);
    ids.resize(end);
    mask.resize(end);
  }
  std::vector<float> embeddings(batch * kWidth);
  const kiln::Status status =
      embedder::embed(*weights, {ids, batch, length}, mask, embeddings);
  Require(status.ok(), status.message());
  return embeddings;
}

Sentence MakeSentence(int seed) {
  Sentence sentence(1 + seed * 37 % 90);
  for (int64_t& id : sentence) id = seed = (seed * 29 + 7) % 61;
  return sentence;
}

// The cosine, since embeddings have length 1.
float Similarity(const float* a, const float* b) {
  return std::inner_product(a, a + kWidth, b, 0.0F);
}

// A sentence has the same embedding alone as padded among others.
void Request(const Weights& weights, int seed) {
  std::vector<Sentence> sentences(1 + seed % 7);
  for (Sentence& sentence : sentences) sentence = MakeSentence(++seed);
  const std::vector<float> all = Embed(weights, sentences);
  const std::vector<float> last = Embed(weights, {sentences.back()});
  Require(
      std::abs(Similarity(&all[all.size() - kWidth], last.data()) - 1) < 1e-5F,
      "padding changed an embedding");
}

}  // namespace

int main(int argc, char** argv) {
  Require(argc > 1, "usage: serve FILE.weights...");
  CurrentWeights current;
  const kiln::Status loaded = current.Swap(argv[1]);
  Require(loaded.ok(), loaded.message());
  const Weights first = current.Get();

  std::atomic<int> requests = 0;
  std::atomic<bool> stop = false;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      while (!stop || requests < 16) Request(current.Get(), requests++);
    });
  }
  for (int i = 2; i < argc; ++i) {
    const kiln::Status swapped = current.Swap(argv[i]);
    Require(swapped.ok(), swapped.message());
    const std::vector<Sentence> probe = {MakeSentence(1)};
    const float similarity = Similarity(Embed(first, probe).data(),
                                        Embed(current.Get(), probe).data());
    std::printf("%s: similarity to the first weights %.3f\n", argv[i],
                similarity);
    Require(similarity < 1 - 1e-6F, "the new weights changed nothing");
  }
  stop = true;
  for (std::thread& thread : threads) thread.join();
  std::printf("served %d requests\n", requests.load());
}
