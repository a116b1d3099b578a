float PlusOne(float x);
float Twice(float x);

int main() { return PlusOne(3) == 4 && Twice(3) == 6 ? 0 : 1; }
