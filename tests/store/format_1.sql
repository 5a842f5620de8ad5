BEGIN TRANSACTION;
CREATE TABLE foretune_format (
	version INTEGER NOT NULL
);
INSERT INTO "foretune_format" VALUES(1);
CREATE TABLE foretune_journal (
	"key" INTEGER NOT NULL, 
	checksum BIGINT NOT NULL, 
	events TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "foretune_journal" VALUES(1099511627776,3365302076,'[{"kind":"settings","token":"c994c771f554","objectives":[["loss",false]],"limits":{},"steps":null,"seed":0,"space":{"format":1,"parameters":[{"name":"x","kind":"Float","low":0,"high":1,"log":false,"step":null,"live":false,"when":null}]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627777,3530748112,'[{"kind":"start","trial":0,"config":{"x":0.5},"seed":1896895516,"origin":"imported","owner":"example 15586 3102.70","time":1798878161.692965},{"kind":"end","trial":0,"step":0,"seconds":null,"values":[0.5],"final":{"loss":0.5},"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(1099511627778,3266379978,'[{"kind":"metadata","values":{"note":"kept"}}]');
INSERT INTO "foretune_journal" VALUES(1099511627779,3494958100,'[{"kind":"start","trial":1,"config":{"x":0.654415421253126},"seed":926699317,"origin":"sampled","owner":"example 15586 3102.70","time":1798878161.7002954}]');
INSERT INTO "foretune_journal" VALUES(1099511627780,1971183788,'[{"kind":"points","trial":1,"owner":"example 15586 3102.70","row":0,"steps":[1],"metrics":{"loss":[1.0]},"controls":{"lr":[0.1]}},{"kind":"end","trial":1,"state":"interrupted","reason":"it was interrupted","died":false,"retry":true,"seconds":0.00018265400012751343}]');
INSERT INTO "foretune_journal" VALUES(1099511627781,348942553,'[{"kind":"restart","trial":1,"owner":"example 15586 3102.70","time":1798878161.7038224}]');
INSERT INTO "foretune_journal" VALUES(1099511627782,3937124218,'[{"kind":"rewind","trial":1,"step":null}]');
INSERT INTO "foretune_journal" VALUES(1099511627783,2745704789,'[{"kind":"points","trial":1,"owner":"example 15586 3102.70","row":0,"steps":[1,2],"metrics":{"loss":[0.5,0.25]},"controls":{"lr":[0.1,null]}},{"kind":"end","trial":1,"step":2,"seconds":0.0002356640002290078,"values":[0.25],"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(1099511627784,1210319285,'[{"kind":"start","trial":2,"config":{"x":0.12009155990813197},"seed":56766092,"origin":"sampled","owner":"example 15586 3102.70","time":1798878161.7080474}]');
INSERT INTO "foretune_journal" VALUES(1099511627785,3680297951,'[{"kind":"end","trial":2,"step":0,"seconds":1.9950000023527537e-05,"values":[{"$float":"nan"}],"final":{"loss":{"$float":"nan"}},"state":"diverged","reason":"loss is nan"}]');
INSERT INTO "foretune_journal" VALUES(1099511627786,3602401257,'[{"kind":"start","trial":3,"config":{"x":0.1},"seed":2084953172,"origin":"given","owner":"example 15586 3102.70","time":1798878161.711875}]');
INSERT INTO "foretune_journal" VALUES(1099511627787,3091653491,'[{"kind":"end","trial":3,"state":"interrupted","reason":"it was interrupted","died":false,"retry":false,"seconds":1.2008000339847058e-05}]');
INSERT INTO "foretune_journal" VALUES(1099511627788,2693001387,'[{"kind":"queue","given":{"x":0.75},"config":{"x":0.75}}]');
CREATE TABLE foretune_studies (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "foretune_studies" VALUES(1,'default');
COMMIT;
