// Picks a token from each row of a pass's logits, by the rule of sampling.py from the temperature on.
//
// `find_peaks` and `shortlist` spread a row over the card, a slice to a warp, and list the few tokens that can matter.
// `decide` applies the rule to that list in one block, and writes to the host's memory. The list's order is a matter of
// chance, but only maxima and whole-number sums are taken of it, so a row's result is always the same.
//
// Set by the caller: OVERLAP, and the sizes WIDEST, NODES, RANKS, CHOICES, SLICES, SLICE_WARPS and DECIDING_WARPS.
typedef unsigned int u32;
typedef unsigned long long u64;

struct Request {  // As request.py packs it.
  long long start, tokens[WIDEST];
  u64 seed, position;  // The position is that of the first row that needs a pick, if it lay in a chain.
  double top_p;
  int first_row, rows, limit, top_k, leaders, ranks, greedy;
  float inverse_temperature, least_kept, least_listed;
  long long base;
  // How far a row's position lies behind its slot, and how many rows lie between it and its parent. 0 in a chain.
  short lags[WIDEST], skips[WIDEST];
};

struct Result {  // As pick.py unpacks it. If the best logit is not finite, nothing else is set.
  float best_logit, confidence;
  int ranks, choices;
  struct { int id; float logprob, gap; } ranked[RANKS];  // The pick, and its runners-up.
  struct { int id; float probability; } likeliest[CHOICES];
  float guess_probabilities[NODES];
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
INLINE bool ruled_out(u64 key) { return value_of(key) == -infinity(); }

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

struct BestFew {  // Best first. It is indexed only by constants, and so stays in registers.
  u64 keys[RANKS] = {};
  INLINE void add(u64 key) {
    if (key <= keys[RANKS - 1]) return;
#pragma unroll
    for (int at = 0; at < RANKS; at++) {
      const u64 better = join<MOST>(keys[at], key);
      key = join<LEAST>(keys[at], key), keys[at] = better;
    }
  }
  INLINE void drop(u64 best) {  // Only the thread that has it.
    if (keys[0] != best) return;
#pragma unroll
    for (int at = 1; at < RANKS; at++) keys[at - 1] = keys[at];
    keys[RANKS - 1] = 0;
  }
};

struct Row {
  const Request& request;
  const float* logits;
  const int number;
  const float inverse_temperature;
  const u64 noise_key;
  u64 best = 0;

  INLINE Row(const Request* r, const float* all_logits, int vocabulary, int row)
      : request(*r), logits(all_logits + (long long)(r->first_row + row) * vocabulary), number(row),
        inverse_temperature(r->inverse_temperature),
        noise_key(mix(mix(r->seed + STRIDE) + STRIDE * (r->position + row - r->lags[r->first_row + row] + 1))) {}

  INLINE u64 key(int id) const {
    const float value = logits[id];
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
  BestFew luckiest;
  for (int id = 32 * slice + lane; id < limit; id += 32 * slices) {
    const u64 key = row.key(id);
    if (ruled_out(key)) continue;
    weight += row.weight(key);
    if (key >= bar || row.scaled(key) >= least_listed) list[atomicAdd(&tally.listed, 1u)] = key;
    else if (any_may_win) luckiest.add(row.noisy(key));
  }
  weight = over_warp<SUM>(weight);
  if (lane == 0) tally.weights[slice] = weight;
  u64 own = 0;  // Lane n lists the slice's n-th luckiest.
  for (int rank = 0, ranks = request->ranks; rank < ranks; rank++) {
    const u64 next = over_warp<MOST>(luckiest.keys[0]);
    if (!next) break;
    luckiest.drop(next);
    if (lane == rank) own = next;
  }
  if (own) list[atomicAdd(&tally.listed, 1u)] = row.key(id_of(own));
}

#define EACH_LISTED(key) \
  for (u64 at = threadIdx.x, key; at < listed && (key = list[at], true); at += 32 * DECIDING_WARPS)

// The last of the fewest best tokens whose count, or weight, reaches `wanted`; `low` if all do not. Each step halves the
// range of keys.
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
  const bool finite = row.find_best(tally, slices);
  if (leads) result.best_logit = value_of(row.best);
  if (!finite) return;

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
  const auto logprob = [&](u64 key) { return row.scaled(key) - log_total; };

  const int most_ranks = request->ranks;
  const bool greedy = request->greedy;
  float among_ten = 0;
  int choices = 0, ranks = 0;
  u64 leader = row.best;
  for (int place = 0; leader; place++) {
    if (place < CONFIDENCE_AMONG) among_ten += expf(row.gap(leader));
    if (kept(leader)) {
      if (leads) result.likeliest[choices] = {id_of(leader), expf(logprob(leader))};
      choices++;
    }
    if (greedy && place < most_ranks) {
      if (leads) result.ranked[place] = {id_of(leader), logprob(leader), -row.gap(leader)};
      ranks++;
    }
    if (place + 1 == request->leaders) break;
    u64 next = 0;
    EACH_LISTED(key) next = key < leader ? join<MOST>(next, key) : next;
    leader = over_block<MOST>(next);
  }

  if (!greedy) {
    BestFew luckiest;
    EACH_LISTED(key) luckiest.add(kept(key) ? row.noisy(key) : 0);
    for (u64 winner = 0; ranks < most_ranks; ranks++) {
      const u64 next = over_block<MOST>(luckiest.keys[0]);
      if (!next) break;
      luckiest.drop(next);
      winner = join<MOST>(winner, next);
      const float gap = (value_of(winner) - value_of(next)) / row.inverse_temperature;
      if (leads) result.ranked[ranks] = {id_of(next), logprob(row.key(id_of(next))), gap};
    }
  }
  if (leads) result.confidence = 1 / among_ten, result.ranks = ranks, result.choices = choices;

  // Thread n looks at the row that has n others between it and this one.
  const int later = request->first_row + row.number + 1, skipped = threadIdx.x;
  if (row.number + 1 + skipped >= request->rows || request->skips[later + skipped] != skipped) return;
  int elder = 0;
  for (int other = 0; other < skipped; other++) elder += request->skips[later + other] == other;
  const long long guess = request->tokens[later + skipped];
  result.guess_probabilities[elder] = guess < request->limit && kept(row.key(guess)) ? expf(logprob(row.key(guess))) : 0;
}
