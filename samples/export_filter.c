/* Filters the numbers on its input. It prints the last state, and the seconds that the fastest of 20 runs took. */
#include <stdio.h>
#include <time.h>

#include "filter_step.h"

typedef struct {
  double x[4], P[16];
} Estimate;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
  static double ys[10000];
  const Estimate first = {{5, 3, -2, 0.6}, {[0] = 4, [5] = 4, [10] = 1, [15] = 0.01}};
  Estimate estimates[2]; /* a result may not overlap an argument, so the two take turns */
  double miss, best = 1e9;
  int count = 0;
  while (count < 10000 && scanf("%lf", &ys[count]) == 1) ++count;

  for (int run = 0; run < 20; ++run) {
    const double start = now();
    estimates[0] = first;
    for (int k = 0; k < count; ++k) {
      Estimate *old = &estimates[k % 2], *next = &estimates[1 - k % 2];
      const int status = filter_step(old->x, old->P, &ys[k], next->x, next->P, &miss);
      if (status) {
        fprintf(stderr, "%s: %s\n", filter_step_node(status), filter_step_cause(status));
        return 1;
      }
    }
    const double seconds = now() - start;
    if (seconds < best) best = seconds;
  }

  for (int i = 0; i < 4; ++i) printf("%.17g ", estimates[count % 2].x[i]);
  printf("%g\n", best);
}
