// Picks a token from each row of a pass's logits, by the rule of sampling.py, whatever the settings.
//
// `find_peaks` and `shortlist` spread a row over the card, a slice to a warp, and list the few tokens that can matter.
// `decide` applies the rule to that list in one block, and writes to the host's memory. The list's order is a matter of
// chance, but only maxima and whole-number sums are taken of it, so a row's result is always the same.
//
// Set by the caller: OVERLAP, and the sizes WIDEST, CHOICES, SLICES, SLICE_WARPS and DECIDING_WARPS.
typedef unsigned int u32;
typedef unsigned long long u64;

#ifndef EMULATED
#define INLINE __device__ __forceinline__
INLINE void follow() {  // Let the next kernel start, and wait for the last. Nothing may be read before this.
#if OVERLAP
  asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
#endif
}
#endif

struct Request {  // As request.py packs it.
  long long start, tokens[WIDEST];
  u64 seed, position;  // The position is that of the first row that needs a pick.
  double top_p;
  int first_row, rows, limit, top_k, leaders, greedy;
  float inverse_temperature, least_kept, least_listed, penalty;
  u32 seen[1];  // A bit for each token that occurs up to the first row.
};

struct Result {  // As pick.py unpacks it. The token is -1 if the logits are not numbers.
  int token, choices;
  float logprob, guess_probability, confidence, margin;
  int ids[CHOICES];
  float probabilities[CHOICES];
};

struct Tally { u64 peaks[SLICES], weights[SLICES]; u32 listed, unused; };

constexpr u64 STRIDE = 0x9E3779B97F4A7C15, LUCKY = 0xFFC0000000000000;
constexpr float WEIGHT_OF_BEST = 1099511627776.0f, HOPELESS = -3.62f - 6.94f;
constexpr int CONFIDENCE_AMONG = 10;

INLINE float infinity() { return __uint_as_float(0x7F800000); }

// A key orders tokens by a value, and ties by the lower id. 0 is no token.
INLINE u64 key_of(float value, int id) {
  const u32 bits = __float_as_uint(value == 0 ? 0.0f : value);
  return (u64)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~(u32)id;
}
INLINE float value_of(u64 key) { return __uint_as_float(key >> 63 ? key >> 32 & 0x7FFFFFFF : ~(u32)(key >> 32)); }
INLINE int id_of(u64 key) { return ~(u32)key; }

INLINE u64 scramble(u64 v) { v = (v ^ v >> 30) * 0xBF58476D1CE4E5B9; return (v ^ v >> 27) * 0x94D049BB133111EB; }
INLINE u64 mix(u64 v) { v = scramble(v); return v ^ v >> 31; }

INLINE float gumbel(u64 hash) {  // From the end of (0, 1) that is nearer, where float32 is exact enough.
  const float near = ((float)((hash >> 63 ? ~hash : hash) >> 12) + 0.5f) * 2.220446049250313e-16f;
  return -logf(hash >> 63 ? -log1pf(-near) : -logf(near));
}

enum Fold { SUM, MOST, LEAST };
template <Fold F> INLINE u64 join(u64 a, u64 b) { return F == SUM ? a + b : (a > b) == (F == MOST) ? a : b; }

template <Fold F> INLINE u64 over_warp(u64 v) {
#pragma unroll
  for (int step = 16; step; step /= 2) v = join<F>(v, __shfl_xor_sync(0xFFFFFFFF, v, step));
  return v;
}

template <Fold F> INLINE u64 over_block(u64 v) {
  __shared__ u64 parts[DECIDING_WARPS];
  v = over_warp<F>(v);
  __syncthreads();  // The last fold's parts have been read.
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = v;
  __syncthreads();
  v = parts[0];
#pragma unroll
  for (int warp = 1; warp < DECIDING_WARPS; warp++) v = join<F>(v, parts[warp]);
  return v;
}

struct BestTwo {
  u64 first = 0, second = 0;
  INLINE void add(u64 key) { second = join<MOST>(second, join<LEAST>(first, key)), first = join<MOST>(first, key); }
  INLINE u64 best_but(u64 key) const { return first == key ? second : first; }
};

struct Row {
  const Request& request;
  const float* logits;
  const int number;
  const float penalty, inverse_temperature;
  const u64 noise_key;
  u64 best = 0;

  INLINE Row(const Request* r, const float* all_logits, int vocabulary, int row)
      : request(*r), logits(all_logits + (long long)(r->first_row + row) * vocabulary), number(row), penalty(r->penalty),
        inverse_temperature(r->inverse_temperature), noise_key(mix(mix(r->seed + STRIDE) + STRIDE * (r->position + row + 1))) {}

  INLINE u64 key(int id) const {
    float value = logits[id];
    if (penalty != 1) {
      bool seen = request.seen[id / 32] >> id % 32 & 1;
      for (int step = 1; step <= number; step++) seen |= request.tokens[request.first_row + step] == id;
      if (seen) value = value > 0 ? value / penalty : value * penalty;
    }
    return key_of(value == value ? value : infinity(), id);
  }
  INLINE bool find_best(const Tally& tally, int slices) {  // Each warp for itself. False if it is not a number.
    for (int slice = threadIdx.x % 32; slice < slices; slice += 32) best = join<MOST>(best, tally.peaks[slice]);
    best = over_warp<MOST>(best);
    return fabsf(value_of(best)) < infinity();
  }
  INLINE bool filtered() const { return request.top_k || request.top_p < 1 || request.least_kept > -infinity(); }
  INLINE float gap(u64 key) const { return value_of(key) - value_of(best); }
  INLINE float scaled(u64 key) const { return gap(key) * inverse_temperature; }
  INLINE u64 weight(u64 key) const { return (u64)(expf(scaled(key)) * WEIGHT_OF_BEST); }
  INLINE u64 noisy(u64 key) const {  // A token far below the best can win only with a lucky hash.
    const u64 hash = scramble(id_of(key) * STRIDE + noise_key);
    return scaled(key) >= HOPELESS || hash >= LUCKY ? key_of(scaled(key) + gumbel(hash), id_of(key)) : 0;
  }
};

// These two have a warp for each slice of each row. A slice takes every `slices`-th run of 32 tokens.
extern "C" __global__ void __launch_bounds__(32 * SLICE_WARPS) find_peaks(
    const Request* request, const float* logits, int vocabulary, int slices, Tally* tallies) {
  follow();
  const int warp = blockIdx.x * SLICE_WARPS + threadIdx.x / 32, lane = threadIdx.x % 32, slice = warp % slices;
  if (warp / slices >= request->rows) return;
  const Row row(request, logits, vocabulary, warp / slices);
  const int limit = request->limit;
  u64 peak = 0;
  for (int id = 32 * slice + lane; id < limit; id += 32 * slices) peak = join<MOST>(peak, row.key(id));
  peak = over_warp<MOST>(peak);
  if (lane == 0) tallies[row.number].peaks[slice] = peak;
  if (lane == 0 && slice == 0) tallies[row.number].listed = 0;
}

extern "C" __global__ void __launch_bounds__(32 * SLICE_WARPS) shortlist(
    const Request* request, const float* logits, int vocabulary, int slices, Tally* tallies, u64* lists) {
  follow();
  const int warp = blockIdx.x * SLICE_WARPS + threadIdx.x / 32, lane = threadIdx.x % 32, slice = warp % slices;
  if (warp / slices >= request->rows) return;
  Row row(request, logits, vocabulary, warp / slices);
  Tally& tally = tallies[row.number];
  u64* list = lists + (long long)row.number * vocabulary;
  if (!row.find_best(tally, slices)) return;

  // If the slices form n groups, the n best tokens are all at least as good as the worst group's best.
  const int groups = min(max(request->top_k, request->leaders), slices + 1), limit = request->limit;
  u64 bar = ~0ULL;
  for (int group = lane; group < groups; group += 32) {
    u64 peak = 0;
    for (int member = group; member < slices; member += groups) peak = join<MOST>(peak, tally.peaks[member]);
    bar = join<LEAST>(bar, peak);
  }
  bar = over_warp<LEAST>(bar);

  const float least_listed = request->least_listed;
  const bool any_may_win = !request->greedy && !row.filtered();
  u64 weight = 0;
  BestTwo luckiest;
  for (int id = 32 * slice + lane; id < limit; id += 32 * slices) {
    const u64 key = row.key(id);
    weight += row.weight(key);
    if (key >= bar || row.scaled(key) >= least_listed) list[atomicAdd(&tally.listed, 1u)] = key;
    else if (any_may_win) luckiest.add(row.noisy(key));
  }
  weight = over_warp<SUM>(weight);
  const u64 first = over_warp<MOST>(luckiest.first), second = over_warp<MOST>(luckiest.best_but(first));
  if (lane == 0) tally.weights[slice] = weight;
  if (const u64 own = lane == 0 ? first : lane == 1 ? second : 0) list[atomicAdd(&tally.listed, 1u)] = row.key(id_of(own));
}

#define EACH_LISTED(key) \
  for (u64 at = threadIdx.x, key; at < listed && (key = list[at], true); at += 32 * DECIDING_WARPS)

// The last of the fewest best tokens whose count, or weight, reaches `wanted`. Each step halves the range of keys.
template <bool WEIGHED> INLINE u64 find_cut(const Row& row, const u64* list, u32 listed, u64 low, double wanted) {
  for (u64 high = row.best; low < high;) {
    const u64 middle = high - (high - low) / 2;
    u64 sum = 0, above = ~0ULL, below = 0;
    EACH_LISTED(key) {
      if (key >= middle) sum += WEIGHED ? row.weight(key) : 1, above = join<LEAST>(above, key);
      else below = join<MOST>(below, key);
    }
    if ((double)over_block<SUM>(sum) >= wanted) low = over_block<LEAST>(above);
    else high = over_block<MOST>(below);
  }
  return low;
}

// A block for each row.
extern "C" __global__ void __launch_bounds__(32 * DECIDING_WARPS) decide(
    const Request* request, const float* logits, int vocabulary, int slices, const Tally* tallies, const u64* lists,
    Result* results) {
  follow();
  if ((int)blockIdx.x >= request->rows) return;
  Row row(request, logits, vocabulary, blockIdx.x);
  const Tally& tally = tallies[row.number];
  const u64* list = lists + (long long)row.number * vocabulary;
  const u32 listed = tally.listed;
  const bool leads = threadIdx.x == 0;
  Result& result = results[row.number];
  if (!row.find_best(tally, slices)) {
    if (leads) result.token = -1;
    return;
  }

  u64 cut = 0, total = 0;
  if (request->top_k) {
    cut = find_cut<false>(row, list, listed, 0, request->top_k);
    EACH_LISTED(key) total += key >= cut ? row.weight(key) : 0;
  } else {
    for (int slice = threadIdx.x; slice < slices; slice += 32 * DECIDING_WARPS) total += tally.weights[slice];
  }
  total = over_block<SUM>(total);
  if (request->top_p < 1) cut = find_cut<true>(row, list, listed, cut, request->top_p * (double)total);
  const float least_kept = request->least_kept;
  const auto kept = [&](u64 key) { return key >= cut && row.scaled(key) >= least_kept; };
  if (row.filtered()) {
    total = 0;
    EACH_LISTED(key) total += kept(key) ? row.weight(key) : 0;
    total = over_block<SUM>(total);
  }
  const float log_total = logf((float)total / WEIGHT_OF_BEST);

  float among_ten = 0, margin = infinity();
  int choices = 0;
  u64 leader = row.best;
  for (int place = 0; leader; place++) {
    if (place < CONFIDENCE_AMONG) among_ten += expf(row.gap(leader));
    if (place == 1) margin = -row.gap(leader);
    if (kept(leader)) {
      if (leads) result.ids[choices] = id_of(leader), result.probabilities[choices] = expf(row.scaled(leader) - log_total);
      choices++;
    }
    if (place + 1 == request->leaders) break;
    u64 next = 0;
    EACH_LISTED(key) next = key < leader ? join<MOST>(next, key) : next;
    leader = over_block<MOST>(next);
  }

  u64 winner = row.best;
  if (!request->greedy) {
    BestTwo luckiest;
    EACH_LISTED(key) luckiest.add(kept(key) ? row.noisy(key) : 0);
    const u64 first = over_block<MOST>(luckiest.first), second = over_block<MOST>(luckiest.best_but(first));
    winner = row.key(id_of(first));
    margin = second ? (value_of(first) - value_of(second)) / row.inverse_temperature : infinity();
  }
  if (!leads) return;
  const long long guess = row.number + 1 < request->rows ? request->tokens[request->first_row + row.number + 1] : vocabulary;
  const bool guess_kept = guess < request->limit && kept(row.key(guess));
  result.token = id_of(winner), result.choices = choices;
  result.logprob = row.scaled(winner) - log_total;
  result.guess_probability = guess_kept ? expf(row.scaled(row.key(guess)) - log_total) : 0;
  result.confidence = 1 / among_ten, result.margin = margin;
}
