# Included by the top-level Makefile: puts the page's style and scripts inside the program.

PAGE_ASSETS := $(BUILD)/obj/analyzer/page/assets.o

$(PAGE_ASSETS): analyzer/page/assets.S $(wildcard analyzer/page/assets/*)
	@mkdir -p $(@D)
	$(CC) -c $< -o $@

ANALYZER_OBJECTS += $(PAGE_ASSETS)
$(ANALYZER): $(PAGE_ASSETS)
