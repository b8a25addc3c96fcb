// Applies penalties, biases and a constraint's masks to a pass's logits, in place, as `adjusted` in sampling.py does.
//
// Set by the caller: NODES, and the BLOCKS of THREADS that share a row.
typedef unsigned int u32;

struct Entry { int token, in_prompt, in_reply; float bias; };  // No token has two.

struct Adjustments {  // As adjust.py packs it.
  int first;  // The node of the first row. -1 is the text's last token.
  int entries, mask_words;  // Without a constraint, there are no words.
  float repetition, presence, frequency;
  int tokens[NODES], parents[NODES];
  Entry entry[1];  // Every node's token has one.
};

extern "C" __global__ void __launch_bounds__(THREADS) adjust(
    const Adjustments* all, const u32* masks, float* logits, int vocabulary) {
  const int row = blockIdx.x / BLOCKS, thread = blockIdx.x % BLOCKS * THREADS + threadIdx.x, words = all->mask_words;
  const auto allowed = [&](int id) { return !words || masks[row * words + id / 32] >> id % 32 & 1; };
  logits += (long long)row * vocabulary;

  // One loop writes only what is ruled out and the other only what is allowed, so they need no barrier.
  for (int id = thread; words && id < vocabulary; id += BLOCKS * THREADS)
    if (!allowed(id)) logits[id] = __uint_as_float(0xFF800000);

  for (int at = thread; at < all->entries; at += BLOCKS * THREADS) {
    const Entry entry = all->entry[at];
    if (!allowed(entry.token)) continue;
    int count = entry.in_reply;
    for (int node = all->first + row; node >= 0; node = all->parents[node]) count += all->tokens[node] == entry.token;
    float value = logits[entry.token];
    // The host rounds each product, so none may be fused with a sum.
    if (count || entry.in_prompt) value = value > 0 ? value / all->repetition : __fmul_rn(value, all->repetition);
    if (count) value -= all->presence + __fmul_rn(all->frequency, (float)count);
    logits[entry.token] = value + entry.bias;
  }
}
