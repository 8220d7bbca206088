/* ResNet-18 again, written in script. Its weights have the same names as those of resnet18. */
#include "models/zoo.h"

static const char source[] =
    "class Block(nn.Module):\n"
    "    def __init__(self, channels: int, width: int, stride: int):\n"
    "        super().__init__()\n"
    "        self.conv1 = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)\n"
    "        self.bn1 = nn.BatchNorm2d(width)\n"
    "        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)\n"
    "        self.bn2 = nn.BatchNorm2d(width)\n"
    "        self.downsample = None\n"
    "        if stride != 1:\n"
    "            project = nn.Conv2d(channels, width, 1, stride, bias=False)\n"
    "            self.downsample = nn.Sequential(project, nn.BatchNorm2d(width))\n"
    "\n"
    "    def forward(self, x):\n"
    "        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))\n"
    "        if self.downsample is not None:\n"
    "            x = self.downsample(x)\n"
    "        y += x\n"
    "        return F.relu(y, inplace=True)\n"
    "\n"
    "def stage(channels: int, width: int):\n"
    "    return nn.Sequential(Block(channels, width, width // channels), Block(width, width, 1))\n"
    "\n"
    "class ResNet(nn.Module):\n"
    "    def __init__(self):\n"
    "        super().__init__()\n"
    "        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)\n"
    "        self.bn1 = nn.BatchNorm2d(64)\n"
    "        self.layer1, self.layer2 = stage(64, 64), stage(64, 128)\n"
    "        self.layer3, self.layer4 = stage(128, 256), stage(256, 512)\n"
    "        self.fc = nn.Linear(512, 1000)\n"
    "        for module in self.modules():\n"
    "            if isinstance(module, nn.Conv2d):\n"
    "                nn.init.kaiming_normal_(module.weight, mode='fan_out', nonlinearity='relu')\n"
    "\n"
    "    def forward(self, x):\n"
    "        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)\n"
    "        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))\n"
    "        return self.fc(F.adaptive_avg_pool2d(x, 1).view(x.size(0), -1))\n";

static tj_tensor *resnet18_script(tj_module *m, tj_tensor *image) {
    tj_script *script = tj_script_new(tj_module_context(m), source, .name = "resnet18_script");
    return tj_named(tj_script_apply(m, script, image), "logits");
}

const ZooModel resnet18_script_model = {
    .name = "resnet18_script",
    .summary = "resnet18, written in script",
    .forward = resnet18_script,
    .example = zoo_imagenet_example,
    .batch = 1,
    .is_classifier = true,
    .picture = ZOO_IMAGENET_PICTURE,
};
