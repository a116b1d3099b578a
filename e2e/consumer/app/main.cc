bool LayerIsRight();

int main() { return LayerIsRight() ? 0 : 1; }
