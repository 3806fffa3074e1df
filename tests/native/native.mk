# The C tests: each tests/native/test_*.c is a program, linked with the whole core.
# SANITIZE picks a sanitizer, and RUNNER an emulator for a cross compiler's output.
SANITIZE ?=
RUNNER ?=
comma := ,
C_BUILD ?= build/c-$(notdir $(CC))-$(or $(subst $(comma),-,$(SANITIZE)),plain)
C_FLAGS := -std=gnu11 -O2 -g -ffp-contract=off -D_GNU_SOURCE -Inative -pthread -MMD \
	-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wno-psabi -Werror \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
C_OBJECTS := $(patsubst %.c,$(C_BUILD)/%.o,$(wildcard native/*/*.c))
C_TESTS := $(patsubst %.c,$(C_BUILD)/%,$(wildcard tests/native/test_*.c))

.PHONY: test-c
test-c: $(C_TESTS)
	@for test in $^; do echo "$$test"; timeout 300 $(RUNNER) $$test || exit 1; done

$(C_BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@$(CC) $(C_FLAGS) -c $< -o $@

$(C_TESTS): %: %.o $(C_OBJECTS)
	@$(CC) $(C_FLAGS) $^ -o $@ -ldl -lm

-include $(C_OBJECTS:.o=.d) $(C_TESTS:=.d)
