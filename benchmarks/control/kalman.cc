// Compares the Kalman filters of examples/control with Eigen's fixed-size code,
// written in several ways. It fails unless all agree with Eigen in doubles.

#include <Eigen/Dense>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <vector>

#include "controller.h"

namespace {

// As in controller.kiln.
constexpr int kTracks = 64;
constexpr int kStates = 12;
constexpr int kMeasured = 6;

// Eigen gets its own layout: column-major and aligned, a track's data together.
template <typename T>
struct Track {
  using Square = Eigen::Matrix<T, kStates, kStates>;
  using Wide = Eigen::Matrix<T, kMeasured, kStates>;
  using Tall = Eigen::Matrix<T, kStates, kMeasured>;
  using Small = Eigen::Matrix<T, kMeasured, kMeasured>;
  using Reading = Eigen::Matrix<T, kMeasured, 1>;

  Eigen::Matrix<T, kStates, 1> x;
  Square p;
  Reading z;
  Wide h;
  Small r;
};
using Floats = Track<float>;
using Square = Floats::Square;

template <typename T>
void Textbook(Track<T>& t) {
  const typename Track<T>::Tall ph = t.p * t.h.transpose();
  const typename Track<T>::Small s = t.h * ph + t.r;
  const typename Track<T>::Tall gain =
      s.llt().solve(ph.transpose()).transpose();
  t.x += gain * (t.z - t.h * t.x);
  t.p.noalias() -= gain * ph.transpose();
}

// Lazy products are unrolled, where `*` would call the blocked kernel.
void LazyInverse(Floats& t) {
  const Floats::Tall ph = t.p.lazyProduct(t.h.transpose());
  const Floats::Small s = t.h.lazyProduct(ph) + t.r;
  const Floats::Small inverse = s.inverse();
  const Floats::Tall gain = ph.lazyProduct(inverse);
  const Floats::Reading surprise = t.z - t.h.lazyProduct(t.x);
  t.x += gain.lazyProduct(surprise);
  t.p -= gain.lazyProduct(ph.transpose());
}

// The spec's formula. `solve` turns P H' into P H' / L'.
template <void (*solve)(const Eigen::LLT<Floats::Small>&, Floats::Tall&)>
void LazyCholesky(Floats& t) {
  Floats::Tall w = t.p.lazyProduct(t.h.transpose());
  const Eigen::LLT<Floats::Small> llt(t.h.lazyProduct(w) + t.r);
  solve(llt, w);
  Floats::Reading surprise = t.z - t.h.lazyProduct(t.x);
  llt.matrixL().solveInPlace(surprise);
  t.x += w.lazyProduct(surprise);
  t.p -= w.lazyProduct(w.transpose());
}

void SolveWhole(const Eigen::LLT<Floats::Small>& llt, Floats::Tall& w) {
  llt.matrixU().solveInPlace<Eigen::OnTheRight>(w);
}

// Eigen unrolls a solve only for one vector.
void SolveRows(const Eigen::LLT<Floats::Small>& llt, Floats::Tall& w) {
  for (int i = 0; i < kStates; ++i) {
    Floats::Reading row = w.row(i);
    llt.matrixL().solveInPlace(row);
    w.row(i) = row;
  }
}

// Substitution written out, with each column in vector registers.
void SolveColumns(const Eigen::LLT<Floats::Small>& llt, Floats::Tall& w) {
  const Floats::Small& l = llt.matrixLLT();
  for (int j = 0; j < kMeasured; ++j) {
    for (int k = 0; k < j; ++k) w.col(j) -= l(j, k) * w.col(k);
    w.col(j) *= 1 / l(j, j);
  }
}

template <typename T>
void Predict(const typename Track<T>::Square& f,
             const typename Track<T>::Square& q, Track<T>& t) {
  t.x = f * t.x;
  t.p = f * t.p * f.transpose() + q;
}

void LazyPredict(const Square& f, const Square& q, Floats& t) {
  t.x = f.lazyProduct(t.x).eval();
  const Square fp = f.lazyProduct(t.p);
  t.p = fp.lazyProduct(f.transpose()) + q;
}

void Append(std::vector<float>& to, const auto& matrix) {
  for (const auto value : matrix.template reshaped<Eigen::RowMajor>()) {
    to.push_back(static_cast<float>(value));
  }
}

// The arguments of the kernels.
struct Batch {
  template <typename T>
  explicit Batch(const std::vector<Track<T>>& tracks) {
    for (const Track<T>& t : tracks) {
      Append(x, t.x);
      Append(p, t.p);
      Append(z, t.z);
      Append(h, t.h);
      Append(r, t.r);
    }
  }

  std::vector<float> x, p, z, h, r;
};

// The largest difference in the states and covariances, over their largest
// value.
float Error(const Batch& found, const Batch& expected) {
  float error = 0;
  for (const auto part : {&Batch::x, &Batch::p}) {
    const auto size = static_cast<Eigen::Index>((found.*part).size());
    const Eigen::Map<const Eigen::ArrayXf> a((found.*part).data(), size);
    const Eigen::Map<const Eigen::ArrayXf> b((expected.*part).data(), size);
    if (!a.allFinite()) return std::numeric_limits<float>::infinity();
    error = std::max(error, (a - b).abs().maxCoeff() / b.abs().maxCoeff());
  }
  return error;
}

// Prints the median time of `step`, each run of which starts from `initial`.
template <typename State>
double Measure(const char* name, const State& initial, const Batch& expected,
               auto step) {
  State state = initial;
  std::vector<double> times(3000);
  for (double& time : times) {
    state = initial;
    const auto start = std::chrono::steady_clock::now();
    step(state);
    time = std::chrono::duration<double, std::micro>(
               std::chrono::steady_clock::now() - start)
               .count();
  }
  std::ranges::sort(times);
  const float error = Error(Batch(state), expected);
  std::printf("  %-36s %7.2f us, error %.1e\n", name, times[times.size() / 2],
              error);
  if (error > 1e-5) std::exit(EXIT_FAILURE);
  return times[times.size() / 2];
}

auto ForEach(auto step) {
  return [step](std::vector<Floats>& tracks) {
    for (Floats& track : tracks) step(track);
  };
}

template <void (*update)(Floats&)>
auto ForEach() {
  return ForEach([](Floats& track) { update(track); });
}

template <typename Matrix>
Matrix Covariance() {
  const Matrix root = Matrix::Random();
  return root * root.transpose() / root.rows() + Matrix::Identity() / 2;
}

}  // namespace

int main() {
  const Square f = Square::Identity() + Square::Random() / 10;
  const Square q = Covariance<Square>() / 100;
  std::vector<Floats> tracks(kTracks);
  std::vector<Track<double>> updated;
  for (Floats& t : tracks) {
    t = {decltype(t.x)::Random(), Covariance<Square>(),
         Floats::Reading::Random(), Floats::Wide::Random(),
         Covariance<Floats::Small>()};
    updated.push_back({t.x.cast<double>(), t.p.cast<double>(),
                       t.z.cast<double>(), t.h.cast<double>(),
                       t.r.cast<double>()});
  }
  std::vector<Track<double>> predicted = updated;
  for (Track<double>& t : updated) Textbook(t);
  for (Track<double>& t : predicted)
    Predict<double>(f.cast<double>(), q.cast<double>(), t);

  std::vector<std::byte> workspace(std::max<size_t>(
      controller::update_workspace_bytes, controller::predict_workspace_bytes));
  const kiln::Options options = {.context = nullptr, .workspace = workspace};
  const auto check = [](const kiln::Status& status) {
    if (!status.ok()) std::abort();
  };

  std::puts("update");
  Batch expected(updated);
  double kiln = Measure("kiln", Batch(tracks), expected, [&](Batch& b) {
    check(controller::update(b.z, b.h, b.r, b.x, b.p, options));
  });
  double eigen =
      std::min({Measure("Eigen, llt().solve()", tracks, expected,
                        ForEach<Textbook<float>>()),
                Measure("Eigen, lazy, inverse()", tracks, expected,
                        ForEach<LazyInverse>()),
                Measure("Eigen, lazy, triangular solve", tracks, expected,
                        ForEach<LazyCholesky<SolveWhole>>()),
                Measure("Eigen, lazy, solved by rows", tracks, expected,
                        ForEach<LazyCholesky<SolveRows>>()),
                Measure("Eigen, lazy, solved by hand", tracks, expected,
                        ForEach<LazyCholesky<SolveColumns>>())});
  std::printf("  kiln is %.2f times as fast as the best\n", eigen / kiln);

  std::puts("predict");
  expected = Batch(predicted);
  std::vector<float> f_rows;
  std::vector<float> q_rows;
  Append(f_rows, f);
  Append(q_rows, q);
  kiln = Measure("kiln", Batch(tracks), expected, [&](Batch& b) {
    check(controller::predict(f_rows, q_rows, b.x, b.p, options));
  });
  eigen =
      std::min({Measure("Eigen", tracks, expected,
                        ForEach([&](Floats& t) { Predict<float>(f, q, t); })),
                Measure("Eigen, lazy", tracks, expected,
                        ForEach([&](Floats& t) { LazyPredict(f, q, t); }))});
  std::printf("  kiln is %.2f times as fast as the best\n", eigen / kiln);
}
