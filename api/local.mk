libcore_a_SOURCES += \
	%D%/admission.c %D%/admission.h %D%/assets.c %D%/assets.h %D%/backend.h %D%/figures.c \
	%D%/figures.h %D%/http.c %D%/http.h %D%/keys.c %D%/keys.h %D%/metrics.c %D%/metrics.h \
	%D%/openapi.c %D%/openapi.h %D%/routes.c %D%/routes.h

DASHBOARD = %D%/dashboard/index.html %D%/dashboard/dashboard.css %D%/dashboard/dashboard.js
api/assets.$(OBJEXT): $(DASHBOARD)
EXTRA_DIST += $(DASHBOARD)
