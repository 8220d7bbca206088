/* Two LSTM cells that read four steps of a series and then feed on their own forecasts. It is a script module
 * inside C code. The number of forecasts is a buffer, so their loop stays a loop. */
#include "models/zoo.h"

static const char source[] =
    "class Forecaster(nn.Module):\n"
    "    def __init__(self):\n"
    "        super().__init__()\n"
    "        self.lstm1 = nn.LSTMCell(1, 51)\n"
    "        self.lstm2 = nn.LSTMCell(51, 51)\n"
    "        self.linear = nn.Linear(51, 1)\n"
    "        self.register_buffer('future', torch.tensor(2))\n"
    "\n"
    "    def step(self, x, lower: Tuple[Tensor, Tensor], upper: Tuple[Tensor, Tensor]):\n"
    "        lower = self.lstm1(x, lower)\n"
    "        upper = self.lstm2(lower[0], upper)\n"
    "        return self.linear(upper[0]), lower, upper\n"
    "\n"
    "    def forward(self, series):\n"
    "        zeros = series.new_zeros(series.size(0), 51)\n"
    "        lower, upper = (zeros, zeros), (zeros, zeros)\n"
    "        outputs = series.new_zeros(series.size(0), 0)\n"
    "        for column in tuple(series.chunk(4, dim=1)):\n"
    "            output, lower, upper = self.step(column, lower, upper)\n"
    "            outputs = torch.cat((outputs, output), 1)\n"
    "        forecasts = [outputs]\n"
    "        for _ in range(int(self.future)):\n"
    "            output, lower, upper = self.step(output, lower, upper)\n"
    "            forecasts.append(output)\n"
    "        return torch.cat(forecasts, 1)\n";

static tj_tensor *time_sequence(tj_module *m, tj_tensor *series) {
    tj_script *script = tj_script_new(tj_module_context(m), source, .name = "time_sequence");
    return tj_named(tj_script_apply(m, script, series), "forecast");
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    return zoo_uniform(m, "series", TJ_LIST(batch, 4));
}

const ZooModel time_sequence_model = {
    .name = "time_sequence",
    .summary = "two LSTM cells in a scripted loop, which forecast a series",
    .forward = time_sequence,
    .example = example,
    .batch = 3,
};
