/* A heater under the controller that heater_in_c.py exports. The room is colder than any in training. */
#include <stdio.h>
#include <string.h>

#include "heater.h"

#define SAMPLE_TIME 5
#define STEPS_PER_SAMPLE 50

int main(void) {
    const double step = (double)SAMPLE_TIME / STEPS_PER_SAMPLE;
    const double room = 12;
    double element = room;
    double water = room;
    float power = 0;

    heater_inputs in = {.observation_set_point = 50}; /* The rest, and so the state, starts as zeros. */
    heater_outputs out;

    for (int seconds = 0; seconds <= 1200; seconds += SAMPLE_TIME) {
        in.observation_measurement = (float)water;
        in.observation_last_action = power;
        heater_step(&in, &out);
        if (!out.valid) {
            fputs("A bad measurement: switching off.\n", stderr);
            return 1;
        }
        memcpy(in.state, out.next_state, sizeof in.state);
        if (seconds % 200 == 0) {
            printf("%4d s: %5.2f C with %.2f kW\n", seconds, water, power);
        }

        for (int i = 0; i < STEPS_PER_SAMPLE; ++i) {
            water += step * (element - water) / 40;
            element += step * (room + 14 * power - element) / 10;
        }
        power = out.action; /* It takes effect one sample late. */
    }
    return 0;
}
