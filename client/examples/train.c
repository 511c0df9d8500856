/* Trains a small classifier on an echod stream with the fields "image" and "label".
 *
 *     cc train.c $(pkg-config --cflags --libs echod) -lm -o train
 *     ./train STREAM SECONDS [EVAL_STREAM]
 */
#include <echod.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { HIDDEN = 128, MAX_CLASSES = 1000, REPORT_SECONDS = 3 };
#define LEARNING_RATE 0.0015f /* for each sample */

/* One hidden layer. A weight's last index is the hidden unit, so the inner loops vectorise. */
struct model {
    size_t inputs, classes;
    float (*first)[HIDDEN];
    float second[MAX_CLASSES][HIDDEN], bias[MAX_CLASSES];
    float hidden[HIDDEN], scores[MAX_CLASSES];
};

struct tally {
    long steps, rows, fresh, right;
};

static void stop(const char *message)
{
    fprintf(stderr, "train: %s\n", message);
    exit(EXIT_FAILURE);
}

static double now(void)
{
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void initialise(struct model *model, size_t inputs)
{
    uint32_t state = 1;
    model->inputs = inputs;
    model->first = calloc(inputs, sizeof *model->first);
    if (!model->first)
        stop("out of memory");
    for (size_t i = 0; i < inputs; i++) {
        for (size_t unit = 0; unit < HIDDEN; unit++) {
            state = state * 1664525 + 1013904223;
            model->first[i][unit] = ((float)state * 0x1p-31f - 1) * sqrtf(6 / (float)inputs);
        }
    }
}

static float input_at(const uint8_t *image, size_t i)
{
    return (float)image[i] / 255 - 0.3f;
}

static void add_scaled(float *restrict to, const float *restrict from, float scale)
{
    for (size_t unit = 0; unit < HIDDEN; unit++)
        to[unit] += scale * from[unit];
}

static size_t predict(struct model *model, const uint8_t *image)
{
    float sums[HIDDEN] = { 0 };
    size_t best = 0;
    for (size_t i = 0; i < model->inputs; i++)
        add_scaled(sums, model->first[i], input_at(image, i));
    for (size_t unit = 0; unit < HIDDEN; unit++)
        model->hidden[unit] = sums[unit] > 0 ? sums[unit] : 0;
    for (size_t label = 0; label < model->classes; label++) {
        model->scores[label] = model->bias[label];
        for (size_t unit = 0; unit < HIDDEN; unit++)
            model->scores[label] += model->second[label][unit] * model->hidden[unit];
        best = model->scores[label] > model->scores[best] ? label : best;
    }
    return best;
}

/* One step of gradient descent on the cross-entropy of the latest prediction. */
static void learn(struct model *model, const uint8_t *image, size_t truth, size_t best)
{
    float total = 0, back[HIDDEN] = { 0 };
    for (size_t label = 0; label < model->classes; label++)
        total += expf(model->scores[label] - model->scores[best]);
    for (size_t label = 0; label < model->classes; label++) {
        float chance = expf(model->scores[label] - model->scores[best]) / total;
        float change = LEARNING_RATE * ((float)(label == truth) - chance);
        add_scaled(back, model->second[label], change);
        add_scaled(model->second[label], model->hidden, change);
        model->bias[label] += change;
    }
    for (size_t unit = 0; unit < HIDDEN; unit++)
        back[unit] = model->hidden[unit] > 0 ? back[unit] : 0;
    for (size_t i = 0; i < model->inputs; i++)
        add_scaled(model->first[i], back, input_at(image, i));
}

static void run_step(struct model *model, struct echod_trainer *trainer, struct tally *tally)
{
    struct echod_batch *batch;
    if (echod_next(trainer, -1, &batch) < 0)
        stop(echod_error());
    const struct echod_batch_info *info = echod_batch_info(batch);
    const struct echod_tensor *images = echod_field(batch, "image");
    const struct echod_tensor *labels = echod_field(batch, "label");
    if (!images || !labels || images->type != ECHOD_UINT8 || labels->type != ECHOD_INT64)
        stop("the stream needs an image field \"image\" and an int field \"label\"");
    size_t inputs = (size_t)(images->shape[1] * images->shape[2] * images->shape[3]);
    if (!model->first)
        initialise(model, inputs);
    if (inputs != model->inputs)
        stop("the two streams' images differ in size");
    for (uint32_t i = 0; i < info->bad_count; i++)
        fprintf(stderr, "train: bad sample: %s\n", info->bad[i]->message);

    for (uint32_t row = 0; row < info->rows; row++) {
        size_t truth = (size_t)((const int64_t *)labels->data)[row];
        if (truth >= MAX_CLASSES)
            stop("labels must be from 0 to 999");
        model->classes = truth < model->classes ? model->classes : truth + 1;
        size_t best = predict(model, images->rows[row]);
        if (!echod_info(trainer)->evaluation)
            learn(model, images->rows[row], truth, best);
        tally->fresh += info->uses[row] == 0;
        tally->right += info->uses[row] == 0 && best == truth;
    }
    tally->steps++;
    tally->rows += info->rows;
    echod_release(batch);
}

/* On the evaluation stream if there is one, else on the fresh samples just before they were learnt.
 */
static double accuracy(struct model *model, struct echod_trainer *evaluator, struct tally tally)
{
    if (evaluator) {
        tally = (struct tally){ 0 };
        for (uint64_t step = 0; step < echod_info(evaluator)->epoch_steps; step++)
            run_step(model, evaluator, &tally);
    }
    return tally.fresh ? 100.0 * (double)tally.right / (double)tally.fresh : 0;
}

int main(int argc, char **argv)
{
    static struct model model;
    struct echod_trainer *trainer, *evaluator = NULL;
    double seconds = argc == 3 || argc == 4 ? strtod(argv[2], NULL) : 0;
    if (!(seconds > 0))
        stop("usage: train STREAM SECONDS [EVAL_STREAM]");
    if (echod_attach(argv[1], NULL, &trainer) < 0 ||
        (argc == 4 && echod_attach(argv[3], NULL, &evaluator) < 0))
        stop(echod_error());

    printf("%7s %7s %8s %8s %8s %9s\n", "seconds", "step", "steps/s", "fresh/s", "used/s",
           "accuracy");
    for (double trained = 0; trained < seconds;) {
        struct tally tally = { 0 };
        double start = now(), spent;
        do
            run_step(&model, trainer, &tally);
        while ((spent = now() - start) < fmin(REPORT_SECONDS, seconds - trained));
        trained += spent;
        printf("%7.0f %7ju %8.1f %8.0f %8.0f %8.1f%%\n", trained, (uintmax_t)echod_step(trainer),
               (double)tally.steps / spent, (double)tally.fresh / spent, (double)tally.rows / spent,
               accuracy(&model, evaluator, tally));
        fflush(stdout);
    }
    echod_detach(evaluator);
    echod_detach(trainer);
    free(model.first);
    return EXIT_SUCCESS;
}
