# Uses kiln without Bazel or CMake:
#   make KILN=/path/to/unpacked/kiln/bin/kiln
KILN ?= kiln
OUT ?= out

$(OUT)/app: app.cc $(OUT)/geometry.o
	$(CXX) -std=c++17 $(CXXFLAGS) -I $(OUT) $^ $(OUT)/*.cc -pthread -ldl -o $@

$(OUT)/geometry.o: geometry.kiln
	$(KILN) compile $< --name=geometry --out=$(OUT) --runtime \
	  --target=x86-64-v4 --target=x86-64-v3 --target=x86-64-v2
