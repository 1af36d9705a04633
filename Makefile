BUILD ?= build
CFLAGS ?= -O2 -g
ENGINE_FLAGS := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -I. -Ingx_kafka_module
