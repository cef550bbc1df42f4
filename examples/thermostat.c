/* A room with a heater, as a program that knows nothing of Python. See other_language.py.
 *
 * It takes a seed as its argument. For each of 48 hours it prints the room's and the outside temperature and the last
 * hour's cost, and reads 0 or 1 for the heater. At the end it prints "end" and the last cost.
 */
#include <stdio.h>
#include <stdlib.h>

static double uniform(double low, double high) { return low + (high - low) * rand() / RAND_MAX; }

int main(int argc, char **argv) {
    srand(argc > 1 ? atoi(argv[1]) : 0);
    double room = uniform(14, 24), outside = uniform(0, 15), cost = 0;
    for (int hour = 0, heater; hour < 48; hour++) {
        printf("%f %f %f\n", room, outside, cost);
        fflush(stdout);
        if (scanf("%d", &heater) != 1) return 1;
        room += 0.1 * (outside - room) + 2.5 * heater;
        outside += uniform(-0.5, 0.5);
        cost = 0.5 * heater + (room < 20 ? 20 - room : 0);
    }
    printf("end %f\n", cost);
    return 0;
}
